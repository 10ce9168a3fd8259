"""Labelling a folder in the browser, with a model that learns along."""
