"""Fast Thompson sampling from any PyMC model."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, because PyMC takes seconds
# to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
