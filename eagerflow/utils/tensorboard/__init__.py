"""Logging for TensorBoard."""

from eagerflow.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
