"""The Implicit Shape Model."""
