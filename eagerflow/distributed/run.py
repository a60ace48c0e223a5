"""`torchrun`: start this machine's ranks of a job of a fixed size."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from eagerflow._backends.cuda import runtime
from eagerflow._core.threads import get_num_threads
from eagerflow.distributed._agent import ChildFailedError, SignalException, run_ranks
from eagerflow.distributed._venues import SECRET

__all__ = ["get_args_parser", "main", "parse_args", "run"]

# Each has the one value that is supported.
_FIXED = {"rdzv-conf": "", "log-dir": None, "redirects": "0", "tee": "0", "local-ranks-filter": ""}


def _process_count(text: str) -> int:
    if text in ("gpu", "cpu", "auto"):
        gpus = 0 if text == "cpu" else runtime.device_count()
        if text == "gpu" and not gpus:
            raise argparse.ArgumentTypeError("found no GPU; give a number, or cpu")
        return gpus or get_num_threads()
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected at least one process, or cpu, gpu or auto; got {text!r}")
    return int(text)


def get_args_parser() -> argparse.ArgumentParser:
    """The parser of `torchrun`'s command line. As in PyTorch, $PET_<OPTION> gives an option's default."""
    parser = argparse.ArgumentParser(prog="torchrun", description=__doc__)

    def option(name: str, default: object, help: str, kind: type = str) -> None:
        spellings = dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}"))
        given = os.environ.get(f"PET_{name.upper().replace('-', '_')}", default)
        parser.add_argument(*spellings, default=given, type=kind, help=help)

    option("nproc-per-node", "1", "how many ranks to start here: a number, cpu, gpu or auto")
    option("nnodes", "1", f"how many machines take part; several need ${SECRET}")
    option("node-rank", None, "the number of this machine, if there are several", int)
    option("master-addr", None, "the address of machine 0")
    option("master-port", None, "a free port there", int)
    option("rdzv-endpoint", "", "both of these, as HOST:PORT")
    option("rdzv-backend", "static", "static or c10d; with either, rank 0 is where the ranks meet")
    option("rdzv-id", "none", "the job's name: $TORCHELASTIC_RUN_ID")
    option("role", "default", "$ROLE_NAME")
    option("max-restarts", 0, "how often to start all ranks again after a failure", int)
    option("monitor-interval", 0.1, "the seconds between two looks at the ranks", float)
    for name, value in _FIXED.items():
        option(name, value, "not supported")
    parser.add_argument("--standalone", action="store_true", help="one machine, whatever --nnodes says")
    parser.add_argument("-m", "--module", action="store_true", help="the program is a module's name")
    parser.add_argument("--no-python", "--no_python", action="store_true", help="the program is a command")
    parser.add_argument("training_script", help="the program")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    """The options in `args`, or in `sys.argv`."""
    return get_args_parser().parse_args(args)


def _machines(args: argparse.Namespace) -> tuple[int, int]:
    """This machine's number, and how many there are."""
    least, _, most = ("1" if args.standalone else str(args.nnodes)).partition(":")
    if not least.isdecimal() or not int(least) or most not in ("", least):
        raise ValueError(f"--nnodes must be one fixed number, got {args.nnodes}")
    if (count := int(least)) == 1:
        return 0, 1
    number = 0 if args.node_rank is None and args.rdzv_backend == "static" else args.node_rank
    if number not in range(count):
        raise ValueError(f"give each of the {count} machines its own --node-rank, from 0; got {number}")
    if not os.environ.get(SECRET):
        raise ValueError(f"set {SECRET} to one long random string on all {count} machines")
    return number, count


def run(args: argparse.Namespace) -> None:
    """Run the ranks to their end. If one fails the others are ended, and this raises `ChildFailedError`."""
    for name, value in _FIXED.items():
        if getattr(args, name.replace("-", "_")) != value:
            raise ValueError(f"--{name} is not supported; leave it out")
    if args.rdzv_backend not in ("static", "c10d"):
        raise ValueError(f"--rdzv-backend must be static or c10d, got {args.rdzv_backend}")
    (machine, machines), count = _machines(args), _process_count(str(args.nproc_per_node))
    host, _, port = (
        args.rdzv_endpoint.rpartition(":") if ":" in args.rdzv_endpoint else (args.rdzv_endpoint, "", "")
    )
    variables = {
        "MASTER_ADDR": host.strip("[]") or args.master_addr,
        "MASTER_PORT": int(port or 0) or args.master_port,
        "GROUP_RANK": machine,
        "GROUP_WORLD_SIZE": machines,
        "ROLE_NAME": args.role,
        "TORCHELASTIC_RUN_ID": args.rdzv_id,
        "TORCHELASTIC_MAX_RESTARTS": args.max_restarts,
    }
    python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]

    def command(index: int) -> list[str]:
        told = [] if getattr(args, "use_env", True) else [f"--local-rank={index}"]
        return [*python, args.training_script, *told, *args.training_script_args]

    for attempt in range(max(args.max_restarts, 0) + 1):
        variables["TORCHELASTIC_RESTART_COUNT"] = attempt
        extra = {name: str(value) for name, value in variables.items() if value is not None}
        failures = run_ranks(command, count, machine * count, machines * count, extra, args.monitor_interval)
        if not failures:
            return
    raise ChildFailedError(args.training_script, failures)


def _carry_out(parser: argparse.ArgumentParser, args: Sequence[str] | None) -> None:
    try:
        run(parser.parse_args(args))
    except (ValueError, OSError, argparse.ArgumentTypeError) as error:
        parser.error(str(error))
    except ChildFailedError as error:
        sys.exit(f"torchrun: {error}")
    except (SignalException, KeyboardInterrupt) as error:
        sys.exit(128 + getattr(error, "sigval", 2))


def main(args: Sequence[str] | None = None) -> None:
    """The command itself."""
    _carry_out(get_args_parser(), args)


if __name__ == "__main__":
    main()
