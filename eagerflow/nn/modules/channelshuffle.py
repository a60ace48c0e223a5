"""A layer that mixes groups of channels."""

from eagerflow.nn import functional as F
from eagerflow.nn.modules._function import FunctionLayer

__all__ = ["ChannelShuffle"]


class ChannelShuffle(FunctionLayer):
    """Interleaves the channels of `groups` equal groups."""

    _ef_function = F.channel_shuffle
    _ef_arguments = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups
