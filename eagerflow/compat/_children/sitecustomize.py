"""Python runs this as it starts. A child in its parent's environment gets the parent's view of `torch`."""

import os
import sys
from importlib.machinery import SourceFileLoader

_HERE = os.path.dirname(__file__)


def _give_the_view() -> None:
    name = "eagerflow_stand_ins"  # outside the package, which would take every child a while to import
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = os.path.join(os.path.dirname(_HERE), "_stand_ins.py")
    SourceFileLoader(name, module.__file__).exec_module(module)
    sys.meta_path.insert(0, module.StandIns())


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", None) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if os.environ.get("EAGERFLOW_STANDS_IN") == os.path.realpath(sys.prefix):
        _give_the_view()
    _run_the_one_that_this_hides()
