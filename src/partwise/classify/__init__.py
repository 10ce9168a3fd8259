"""Whole pictures: classifying them, and searching for similar ones."""
