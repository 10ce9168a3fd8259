"""Giving each box a mask."""
