"""Run the wide sweep, and print its result by library. PyTorch's results are kept for the next run."""

import argparse
import hashlib
import importlib.metadata
import inspect
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.libraries.sweep import cases_of
from tests.libraries.sweep._results import differences

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
LIBRARIES = [each.name for each in pkgutil.iter_modules([str(HERE)]) if each.name[0] != "_"]
LAUNCHERS = {"pytorch": [], "eagerflow": ["-m", "eagerflow", "run"]}


def prepare(folder, case, fresh):
    """Keep PyTorch's result only if it is a success of the same function on the same releases."""
    source = (
        inspect.getsource(case.function).partition("def ")[2] + (HERE.parent / "requirements.txt").read_text()
    )
    stamp, kept = folder / f"{hashlib.sha256(source.encode()).hexdigest()}.stamp", folder / "pytorch.pickle"
    if fresh or case.eagerflow_first or not (stamp.exists() and kept.exists()) or read(folder, "pytorch")[1]:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        stamp.touch()
    (folder / "eagerflow.pickle").unlink(missing_ok=True)


def read(folder, side):
    return pickle.loads((folder / f"{side}.pickle").read_bytes())


def run(library, side, folders):
    """Run the cases that have no result in one process, and go on in another if it dies."""
    before = None
    while waiting := [str(each) for each in folders if not (each / f"{side}.pickle").exists()]:
        log = folders[0].parent / f"{side}.log"
        if waiting == before:
            raise SystemExit(f"{log.read_text()}\nThe cases of {library} do not start on {side}.")
        worker = [*LAUNCHERS[side], "-m", f"{__package__}._worker", library, f"{side}.pickle"]
        with log.open("a" if before else "w") as output:
            subprocess.run([sys.executable, *worker, *waiting], cwd=ROOT, stdout=output, stderr=output)
        before = waiting


def judge(case, folder):
    """The verdict, and the lines that explain it."""
    (theirs, their_error), (ours, our_error) = read(folder, "pytorch"), read(folder, "eagerflow")
    if their_error:  # the case is at fault, or the file that eagerflow wrote for it
        return "FAILS", ["on PyTorch:", *their_error.splitlines()]
    faults = our_error.splitlines() if our_error else list(differences(ours, theirs, case.tolerance))
    if case.known:
        return ("known", [case.known]) if faults else ("FAILS", ["it agrees, but is listed as known to fail"])
    return ("FAILS", faults) if faults else ("agrees", [])


def sweep(library, options):
    cases = {name: each for name, each in cases_of(library).items() if re.search(options.k, name)}
    folders = {name: options.folder.resolve() / library / name for name in cases}
    for name, case in cases.items():
        prepare(folders[name], case, options.fresh)
    run(library, "eagerflow", [folders[name] for name in cases if cases[name].eagerflow_first])
    for side in LAUNCHERS:
        run(library, side, list(folders.values()))
    verdicts = Counter()
    for name, case in cases.items():
        verdict, lines = judge(case, folders[name])
        verdicts[verdict] += 1
        if lines:
            print(f"{verdict} {library} {name}", *lines[-options.lines :], sep="\n    ", flush=True)
    return verdicts


def version(library):
    return next((each.version for each in importlib.metadata.distributions(name=library)), "")


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help=f"of {', '.join(LIBRARIES)}")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only cases whose name matches")
    parser.add_argument("--fresh", action="store_true", help="run PyTorch again too")
    parser.add_argument("--lines", type=int, default=8, help="how much to show of a failure")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "libraries", help="for the results")
    options = parser.parse_args()
    if unknown := set(options.libraries) - set(LIBRARIES):
        parser.error(f"no cases for {', '.join(sorted(unknown))}; choose from {', '.join(LIBRARIES)}")
    results = {library: sweep(library, options) for library in options.libraries or LIBRARIES}
    print("\n| Library | Version | Agree | Known to fail | Fail |\n| --- | --- | --- | --- | --- |")
    for library, count in results.items():
        print(f"| {library} | {version(library)} | {count['agrees']} | {count['known']} | {count['FAILS']} |")
    sys.exit(any(count["FAILS"] for count in results.values()) or not any(results.values()))


if __name__ == "__main__":
    main()
