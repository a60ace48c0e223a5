"""Runs cases on whatever `torch` means: LIBRARY RESULT_FILE CASE_FOLDER..."""

import gc
import os
import pickle
import sys
import traceback
import types
from pathlib import Path

from tests.libraries.sweep import cases_of, on_pytorch
from tests.libraries.sweep._results import plain


def main(library, result_file, *folders):
    import torch

    assert on_pytorch() == result_file.startswith("pytorch"), "the sweep needs PyTorch itself installed"
    if on_pytorch():  # PyPI's torchvision fails here beside a CPU build, and only tracing needs this module
        sys.modules["torchvision._meta_registrations"] = types.ModuleType("_meta_registrations")
    cases = cases_of(library)
    for folder in map(Path, folders):
        os.chdir(folder)
        case, result = cases[folder.name], folder / result_file
        result.write_bytes(pickle.dumps((None, "its process died")))
        torch.manual_seed(0)
        try:
            outcome = plain(case.function(*case.arguments)), None
        except Exception:
            outcome = None, traceback.format_exc()
        result.write_bytes(pickle.dumps(outcome))
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
