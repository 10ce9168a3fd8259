"""Choosing boxes together, by how they lie to each other."""
