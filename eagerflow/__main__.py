"""The `eagerflow` command."""

from __future__ import annotations

import argparse

import eagerflow
from eagerflow._info import describe
from eagerflow.compat._run import run

__all__ = ["main"]


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        parser.error("name a script, or a module after -m")
    run(program[0], program[1:], options.module)


def main() -> None:
    """Carry out the command in `sys.argv`."""
    parser = argparse.ArgumentParser(prog="eagerflow", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eagerflow {eagerflow.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "run a PyTorch program, with torch and torchvision meaning eagerflow"
    runner = commands.add_parser("run", help=summary, description=summary, allow_abbrev=False)
    runner.add_argument("-m", dest="module", action="store_true", help="the program is a module's name")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the program, then its arguments")
    runner.set_defaults(handle=lambda options: _run(runner, options))

    summary = "print the backends, versions, instruction set and threads"
    info = commands.add_parser("info", help=summary, description=summary)
    info.set_defaults(handle=lambda options: print(describe()))

    options = parser.parse_args()
    options.handle(options)


if __name__ == "__main__":
    main()
