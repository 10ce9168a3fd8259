"""A small pretrained network, frozen, and the means to run it."""
