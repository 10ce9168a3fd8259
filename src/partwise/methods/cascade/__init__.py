"""Viola-Jones cascades: ours and those of OpenCV."""
