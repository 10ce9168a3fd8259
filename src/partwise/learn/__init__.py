"""Learners over plain arrays. Nothing here sees a picture."""
