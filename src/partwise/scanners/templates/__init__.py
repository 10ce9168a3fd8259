"""What the detectors built on linear templates share: layout, training and storage."""
