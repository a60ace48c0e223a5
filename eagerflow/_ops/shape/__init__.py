"""Ops that move elements, or only look at them anew."""

from functools import partial

from eagerflow._former_names import look_up

__getattr__ = partial(look_up, __name__)  # a module had this name
