"""The detectors: a module or package for each method."""
