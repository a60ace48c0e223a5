"""Reading and writing image files."""

from eagerflow.vision.io.image import *
from eagerflow.vision.io.image import __all__ as __all__
