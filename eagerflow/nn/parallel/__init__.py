"""Wrappers that share a model's work out."""

from eagerflow.nn.parallel.data_parallel import DataParallel as DataParallel
