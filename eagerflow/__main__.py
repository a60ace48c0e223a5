"""The `eagerflow` command."""

from __future__ import annotations

import argparse
import os

import eagerflow
from eagerflow._info import describe
from eagerflow.compat._run import run

__all__ = ["main"]


def _process_count(text: str) -> int:
    from eagerflow.distributed import run as torchrun  # other programs should not wait for it

    return torchrun._process_count(text)


def _start_ranks(parser: argparse.ArgumentParser, options: argparse.Namespace, program: list[str]) -> None:
    """Become `mpiexec`, so that signals and the exit status need no passing on."""
    from eagerflow.distributed._launch import launch_command  # other programs should not wait for it

    arguments = ["-m", "eagerflow", "run", *["-m"] * options.module, "--", *program]
    try:
        command, environment = launch_command("--nproc", options.nproc, arguments)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    os.execve(command[0], command, environment)


def _take_program(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module's name")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program, then its arguments")


def _program(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        parser.error("name a script, or a module after -m")
    return program


def _compare(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    from eagerflow.compat._compare import compare

    if options.runs < 1 or options.ops < 0:
        parser.error("--runs must be at least 1, and --ops at least 0")
    compare(_program(parser, options), options.module, options.runs, options.ops)


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    from eagerflow.compat._check import check

    if missing := [each for each in options.paths if not os.path.exists(each)]:
        parser.error(f"there is no file or folder {missing[0]!r}")
    raise SystemExit(check(options.paths, options.when, max(options.sites, 0)))


def _docs(options: argparse.Namespace) -> None:
    from eagerflow._manual import show

    show(options.page)


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    program = _program(parser, options)
    if options.nnodes not in ("1", "1:1"):
        parser.error("--nnodes must be 1; for several machines: mpiexec -hosts A,B -n N eagerflow run ...")
    for name in ("master_addr", "master_port"):
        if (value := getattr(options, name)) is not None:
            os.environ[name.upper()] = value
    if options.nproc is not None or options.standalone:
        options.nproc = 1 if options.nproc is None else options.nproc
        _start_ranks(parser, options, program)
    run(program[0], program[1:], options.module)


def _manage(options: argparse.Namespace) -> None:
    from eagerflow.compat import _activation  # a program that is run should not wait for it

    try:
        if options.command == "info":
            print(describe(_activation.status()))
        else:
            print(_activation.activate() if options.command == "activate" else _activation.deactivate())
    except _activation.Refused as error:
        raise SystemExit(f"eagerflow {options.command}: {error}") from None


def main() -> None:
    """Carry out the command in `sys.argv`."""
    parser = argparse.ArgumentParser(prog="eagerflow", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"eagerflow {eagerflow.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "run a PyTorch program, with torch and torchvision meaning eagerflow"
    runner = commands.add_parser("run", help=summary, description=summary, allow_abbrev=False)
    _take_program(runner)
    runner.add_argument(
        "--nproc", "--nproc-per-node", "--nproc_per_node", type=_process_count, metavar="N",
        help="start N ranks on this machine: a number, cpu, gpu or auto",
    )  # fmt: skip
    runner.add_argument(
        "--standalone", action="store_true", help="as torchrun's: start ranks, by default one"
    )
    runner.add_argument("--nnodes", default="1", help="as torchrun's; only 1")
    runner.add_argument("--master-addr", "--master_addr", help="sets MASTER_ADDR")
    runner.add_argument("--master-port", "--master_port", help="sets MASTER_PORT")
    runner.set_defaults(handle=lambda options: _run(runner, options))

    summary = "run a program on PyTorch and on eagerflow, and report time, memory and the slowest ops"
    comparer = commands.add_parser("compare", help=summary, description=summary, allow_abbrev=False)
    _take_program(comparer)
    comparer.add_argument(
        "--runs", type=int, default=1, metavar="N", help="give the medians of N runs on each"
    )
    comparer.add_argument(
        "--ops", type=int, default=10, metavar="N", help="list N ops, from one more run; 0 saves that run"
    )
    comparer.set_defaults(handle=lambda options: _compare(comparer, options))

    summary = "list the names of torch and torchvision that source files use and eagerflow lacks"
    checker = commands.add_parser("check", help=summary, description=summary, allow_abbrev=False)
    checker.add_argument("paths", nargs="+", metavar="PATH", help="a script, a notebook or a folder of them")
    checker.add_argument(
        "--when", choices=("import", "guarded", "call"), default="call",
        help="only uses that an import always reaches; those under conditions too; or those in functions too",
    )  # fmt: skip
    checker.add_argument("--sites", type=int, default=3, metavar="N", help="show N places for each name")
    checker.set_defaults(handle=lambda options: _check(checker, options))

    summary = "list the manual's pages, or show one"
    reader = commands.add_parser("docs", help=summary, description=summary, allow_abbrev=False)
    reader.add_argument("page", nargs="?", metavar="PAGE[#SECTION]", help="as in launcher#a-missing-name")
    reader.set_defaults(handle=_docs)

    for name, summary in {
        "activate": "install stand-ins for torch and torchvision into this environment",
        "deactivate": "remove those stand-ins",
        "info": "print the backends, versions, instruction set, threads, and what torch means here",
    }.items():
        commands.add_parser(name, help=summary, description=summary).set_defaults(handle=_manage)

    options = parser.parse_args()
    options.handle(options)


if __name__ == "__main__":
    main()
