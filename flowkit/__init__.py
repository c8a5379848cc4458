"""Reproducible optical flow evaluation: scores, pitfall checks, tables and reports."""

import lazy_loader

__version__ = "0.3.0"
# Each name in __init__.pyi is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
