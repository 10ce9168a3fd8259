"""What the detectors on grey windows share: features, learners, the scan and its training."""
