"""Descriptions of pictures as grids of channels."""
