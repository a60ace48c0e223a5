"""python -m tests.fuzz [--rounds N] [--start TRIAL] [--only NAME] [--trial TRIAL]

A round tries every case once. Each trial's number is printed before it runs, so the last one names a crash,
and `--trial` repeats it. Trials take turns on the instruction sets, unless `EAGERFLOW_ISA` names one.
Without `--only` or `--trial`, the run goes on until every planner and C entry point has been reached.
"""

import argparse
import faulthandler
import os
import signal
import sys
import warnings

from eagerflow._backends.native import library
from tests.fuzz import (  # noqa: F401
    arrays,
    creation,
    epilogues,
    folds,
    gathered,
    grouped,
    layers,
    losses,
    matrices,
    regions,
    sparse,
    special,
    trial,
    windows,
)
from tests.fuzz.cases import CASES
from tests.fuzz.draw import is_tame
from tests.fuzz.memory import Fence
from tests.fuzz.reach import Reach

_MOST_EXTRA_ROUNDS = 400
_HANG_SECONDS = 120


def _numbers(options, reach):
    if options.trial is not None:
        yield options.trial
        return
    end = options.start + options.rounds * len(CASES)
    yield from (n for n in range(options.start, end) if options.only in CASES[n % len(CASES)].name)
    for extra in range(0 if options.only else _MOST_EXTRA_ROUNDS):
        if not reach.missed():
            return
        cases = reach.promising() if extra % 8 > 1 else CASES
        numbers = range(end + extra * len(CASES), end + (extra + 1) * len(CASES))
        yield from (n for n in numbers if is_tame(n) and CASES[n % len(CASES)] in cases)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name, default in (("--rounds", 1), ("--start", 0), ("--trial", None)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    best = library.ISAS.index(library.isa())
    fence, reach = Fence(), Reach(library.ISAS[best if os.environ.get("EAGERFLOW_ISA") else 0 : best + 1])
    fence.install()
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # says where it hung, and then the signal ends it
    faults = 0
    for number in _numbers(options, reach):
        case = reach.case = CASES[number % len(CASES)]
        print(number, case.name, flush=True)
        signal.alarm(_HANG_SECONDS)
        if report := trial.run(case, number, fence, reach):
            faults += 1
            print(f"trial {number}, {case.name}, {report}", file=sys.stderr)
    missed = [] if options.only or options.trial is not None else reach.missed()
    for label in missed:
        print(f"never reached: {label}", file=sys.stderr)
    print(f"{faults} faults; reached {len(reach.ran)} of {len(reach.everything)} planners and entry points")
    return bool(faults or missed)


sys.exit(main())
