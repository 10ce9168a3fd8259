"""What the detectors on grey windows share: the scan, the mining loop and storage."""
