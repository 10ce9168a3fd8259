"""Placing named points in each box, on a tree of springs."""
