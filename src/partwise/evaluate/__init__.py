"""Matching of boxes, curves and cross-validation."""
