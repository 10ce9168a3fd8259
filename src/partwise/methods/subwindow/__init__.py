"""Efficient subwindow search over visual words."""
