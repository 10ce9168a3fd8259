"""Finding lines, circles, a given outline or a given picture, with no training."""
