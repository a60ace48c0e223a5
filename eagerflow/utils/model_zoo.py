"""The older name of `hub.load_state_dict_from_url`."""

import importlib

__all__ = ["load_url"]

load_url = importlib.import_module("eagerflow.hub").load_state_dict_from_url  # which lies above `utils`
