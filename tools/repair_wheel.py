"""Make a manylinux wheel of one built on Linux. Needs the packages auditwheel, patchelf and wheel.

oneDNN's wheel links to libgomp and does not bring it, and the kernels run on the same copy. So the wheel
gets a spare, for machines that have none; see eagerflow/_backends/openmp.py. It keeps its name: auditwheel
would rename a library that it added, and oneDNN would not find it.
"""

import argparse
import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RUNTIME = "libgomp.so.1"
NOTICE = f"""{RUNTIME} is an unmodified copy of GCC's OpenMP runtime, from the system that built this wheel.
It is copyright the Free Software Foundation, under the GNU General Public License, version 3 or later,
with the GCC Runtime Library Exception, version 3.1. Its source and both texts are at https://gcc.gnu.org.
"""


def run(module: str, *arguments: str | Path) -> None:
    if subprocess.run([sys.executable, "-m", module, *arguments]).returncode:
        sys.exit(f"FAILED: {module} {arguments[0]}")


def add_runtime(backends: Path) -> None:
    try:
        ctypes.CDLL(RUNTIME)
    except OSError as error:
        sys.exit(f"FAILED: {error}; install the system's libgomp")
    shutil.copy(re.findall(r"/.*/libgomp\.so.*", Path("/proc/self/maps").read_text())[0], backends / RUNTIME)
    (backends / "libgomp.NOTICE").write_text(NOTICE, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path, help="where the repaired wheel goes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        run("wheel", "unpack", "--dest", scratch, options.wheel)
        (unpacked,) = scratch.iterdir()
        if failures := [note.read_text(encoding="utf-8") for note in unpacked.rglob("*.failure")]:
            sys.exit(f"FAILED: the wheel was not built whole: {'; '.join(failures)}")
        if options.wheel.stem.endswith("x86_64"):  # the only platform with a wheel of oneDNN
            add_runtime(unpacked / "eagerflow" / "_backends")
        run("wheel", "pack", "--dest-dir", scratch, unpacked)
        (packed,) = scratch.glob("*.whl")
        run("auditwheel", "repair", "--exclude", RUNTIME, "--wheel-dir", options.folder, packed)


if __name__ == "__main__":
    main()
