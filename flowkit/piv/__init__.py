"""Read, calibrate and analyse the window vectors of particle image velocimetry (PIV)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
