"""Optimizers, their schedules, and weight averaging."""

from eagerflow.optim import lr_scheduler, swa_utils
from eagerflow.optim._adafactor import Adafactor
from eagerflow.optim._muon import Muon
from eagerflow.optim._stateless import swap_in_optimizer_params_and_state
from eagerflow.optim.adadelta import Adadelta
from eagerflow.optim.adagrad import Adagrad
from eagerflow.optim.adam import Adam
from eagerflow.optim.adamax import Adamax
from eagerflow.optim.adamw import AdamW
from eagerflow.optim.asgd import ASGD
from eagerflow.optim.lbfgs import LBFGS
from eagerflow.optim.nadam import NAdam
from eagerflow.optim.optimizer import Optimizer
from eagerflow.optim.radam import RAdam
from eagerflow.optim.rmsprop import RMSprop
from eagerflow.optim.rprop import Rprop
from eagerflow.optim.sgd import SGD
from eagerflow.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
    "swap_in_optimizer_params_and_state",
]
