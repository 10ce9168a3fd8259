"""Hough votes from the cells of a small pretrained network."""
