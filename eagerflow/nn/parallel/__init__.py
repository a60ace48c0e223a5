"""Wrappers that share a model's work out."""

from eagerflow.nn.parallel.data_parallel import DataParallel as DataParallel
from eagerflow.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel
