"""Running a program as `python` itself would, with `torch` meaning eagerflow."""

from __future__ import annotations

import builtins
import io
import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from eagerflow import _ranks
from eagerflow._absences import lacks
from eagerflow._core.values.tensor import Tensor
from eagerflow.compat._imports import pytorch_name
from eagerflow.compat._view import install

_UNIMPORTED = re.compile(r"cannot import name '(\w+)' from '(eagerflow(?:\.[\w.]+)?)'")


def _set_first_path(folder: str) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_file(path: str, main: ModuleType) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"eagerflow: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        raise SystemExit(2) from None
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    code = pkgutil.read_code(io.BytesIO(source)) or compile(source, path, "exec", dont_inherit=True)
    exec(code, vars(main))  # noqa: S102


def _report_as_python(error: BaseException) -> None:
    """Have the interpreter print `error` without the launcher's frames, and exit as it always does."""
    # A `Tensor.__getattr__` would say this at once, and slow every attribute of every tensor.
    if isinstance(error, AttributeError) and isinstance(error.obj, Tensor) and "lacks" not in str(error):
        error.args = (f"{error}: {lacks(f'torch.Tensor.{error.name}')}",)
    # Python drops what a module said of a name that `from ... import` asked for.
    if isinstance(error, ImportError) and (asked := _UNIMPORTED.match(str(error))):
        error.msg = lacks(f"{pytorch_name(asked[2])}.{asked[1]}")
    hook, frames = sys.excepthook, error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next

    def trimmed(kind: type[BaseException], raised: BaseException, whole: TracebackType | None) -> None:
        shown = frames if raised is error else whole
        hook(kind, raised.with_traceback(shown), shown)

    sys.excepthook = trimmed


def run(program: str, arguments: Sequence[str], is_module: bool) -> None:
    """Run a script, folder, zip file or module as `__main__`, which it stays until the process ends."""
    install()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.argv[:] = ["-m" if is_module else program, *arguments]
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    try:
        if is_module:
            _set_first_path(os.getcwd())
            run_as_main(program)
        elif pkgutil.get_importer(path := os.path.abspath(program)) is not None:
            _set_first_path(path)
            if path not in sys.path:
                sys.path.insert(0, path)
            run_as_main("__main__", alter_argv=False)
        else:
            _run_file(path, main)
    except BaseException as error:
        _ranks.note_exit(error)
        _report_as_python(error)
        raise
