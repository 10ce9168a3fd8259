"""Learn to find objects from a few dozen labelled pictures, on a CPU, in seconds."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that a command pays only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
