"""Decoding and resampling of pictures."""
