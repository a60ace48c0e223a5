"""Optimizers."""

from eagerflow.optim._adam import Adam, AdamW
from eagerflow.optim._optimizer import Optimizer
from eagerflow.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
