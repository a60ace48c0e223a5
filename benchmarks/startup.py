"""The time from the start of a process to the end of its first optimizer step, on a small model."""

import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from harness import turns

# It imports nothing else, and reads the clock itself, so that leaving the interpreter is not counted.
PROGRAM = """
import time
import {library} as T
model = T.nn.Sequential(T.nn.Linear(784, 128), T.nn.ReLU(), T.nn.Linear(128, 10))
optimizer = T.optim.Adam(model.parameters())
T.nn.functional.cross_entropy(model(T.randn(64, 784)), T.randint(10, (64,))).backward()
optimizer.step()
print(time.time())
"""


def seconds_to_first_step(library: str) -> float:
    start = time.time()
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(library=library)], capture_output=True)
    if done.returncode:
        sys.exit(f"FAILED: {library} took no first step:\n{done.stderr.decode()}")
    return float(done.stdout.splitlines()[-1]) - start


def compare_startup(libraries: Sequence[str], rounds: int) -> dict[str, Any]:
    """Each library's median, and the ratio of the second library's to the first's."""
    print("\nstartup: from the start of a process to the end of its first optimizer step")
    for library in libraries:
        seconds_to_first_step(library)  # fills the caches of bytecode and of the file system
    times: dict[str, list[float]] = {library: [] for library in libraries}
    for library in turns(libraries, rounds):
        times[library].append(seconds_to_first_step(library))
    medians = [statistics.median(times[library]) for library in libraries]
    report: dict[str, Any] = {}
    for library, median in zip(libraries, medians):
        report[library] = {"seconds": median, "rounds": times[library]}
        print(f"{library:<15}{median:>10.2f} s")
    report["ratio"] = medians[1] / medians[0] if len(medians) > 1 else None
    if report["ratio"]:
        print(f"{'ratio':<15}{report['ratio']:>10.2f}")
    return {"startup": report}
