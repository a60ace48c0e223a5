"""Pruning: a parameter `name` becomes the product of a parameter `name_orig` and a buffer `name_mask`."""

from eagerflow.nn.utils.prune._base import BasePruningMethod, PruningContainer, is_pruned, remove
from eagerflow.nn.utils.prune._functions import (
    custom_from_mask,
    global_unstructured,
    identity,
    l1_unstructured,
    ln_structured,
    random_structured,
    random_unstructured,
)
from eagerflow.nn.utils.prune._methods import (
    CustomFromMask,
    Identity,
    L1Unstructured,
    LnStructured,
    RandomStructured,
    RandomUnstructured,
)

__all__ = [name for name in globals() if not name.startswith("_")]
