"""Pictorial structures: labelled points, joined by springs."""
