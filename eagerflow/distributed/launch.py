"""`torchrun` for programs that read their local rank from the argument `--local-rank`."""

from __future__ import annotations

from collections.abc import Sequence

from eagerflow.distributed.run import _carry_out, get_args_parser

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """The command itself."""
    parser = get_args_parser()
    parser.add_argument("--use-env", "--use_env", action="store_true", help="pass no --local-rank")
    _carry_out(parser, args)


if __name__ == "__main__":
    main()
