"""Logging for TensorBoard."""

from eagerflow.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]
