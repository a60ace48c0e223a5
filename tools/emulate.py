"""Builds the kernels for aarch64, and runs the native tests and the fuzzer on them under qemu-user.

It needs Debian 12 with g++-aarch64-linux-gnu and qemu-user, and fetches an arm64 Python and its packages into
build/aarch64/. Arguments replace the default runs, and go to that Python: `-m tests.fuzz --only conv`.
`QEMU_CPU` picks the processor: `cortex-a72` has plain NEON, `neoverse-n1` dot products too, and the default
also bfloat16. PyTorch does not load on the first, which leaves the fuzzer.
`CXX` picks the compiler: `clang++ --target=aarch64-linux-gnu`.
"""

import os
import shlex
import shutil
import subprocess
import sys

from sanitize import ROOT, copy_tree

HOME = ROOT / "build" / "aarch64"
SYSTEM, PACKAGES, COPY, PYTHON = HOME / "system", HOME / "packages", HOME / "tree", HOME / "python"
VERSION = "3.11"  # Debian 12's
WHEELS = [
    "numpy>=2",
    "ml_dtypes>=0.5",
    "pytest>=8",
    "filelock",
    "jinja2",
    "networkx",
    "sympy",
    "typing_extensions",
]
# Later releases for aarch64 load gigabytes of CUDA. pip would take this one's dependencies for x86-64.
ORACLE = ["--no-deps", "torch==2.10.0"]
# Libraries would choose SVE, which is very slow to emulate, and so is signing pointers.
PROCESSOR = "max,sve=off,pauth=off"
TESTS = ["tests/backends", "--ignore-glob=*test_onednn*", "--ignore-glob=*build.py"]
TESTS += ["-k", "not fork"]  # qemu 7 aborts when a forked child starts a thread
RUNS = [["-m", "tests.fuzz"], ["-m", "pytest", *TESTS]]


def fetch_system() -> None:
    """With a state of its own, apt takes arm64 for the native architecture, and changes nothing outside."""
    state = HOME / "apt"
    for folder in ("lists", "archives"):
        (state / folder / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    options = ["APT::Architecture=arm64", "APT::Architectures=arm64", "Debug::NoLocking=true"]
    options += [f"Dir::State={state}", f"Dir::State::status={state}/status", f"Dir::Cache={state}"]
    apt = ["apt-get", "--quiet", "--yes", *(f"--option={each}" for each in options)]
    subprocess.run([*apt, "update"], check=True)
    wanted = [f"python{VERSION}", "libstdc++6", "libgomp1"]
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *wanted], check=True)
    for package in (state / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, SYSTEM], check=True)


def fetch_packages() -> None:
    platforms = [f"--platform={each}_aarch64" for each in ("manylinux_2_28", "manylinux2014")]
    target = [f"--target={PACKAGES}", f"--python-version={VERSION}", "--only-binary=:all:", *platforms]
    for wanted in (WHEELS, ORACLE):
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-compile", *target, *wanted], check=True)


def write_python() -> None:
    """A script that is its own `sys.executable`, so that a test's child is emulated too."""
    qemu = ["qemu-aarch64", "-L", SYSTEM, "-0", PYTHON, "-E", f"PYTHONHOME={SYSTEM}/usr"]
    command = shlex.join(map(str, [*qemu, SYSTEM / "usr" / "bin" / f"python{VERSION}"]))
    PYTHON.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    PYTHON.chmod(0o755)


def build() -> None:
    """The kernels alone: the core runs uncompiled."""
    library = "pathlib.Path('eagerflow/_backends/native/libkernels.so')"
    program = f"import pathlib, runpy; runpy.run_path('setup.py')['build_library']({library})"
    environment = {"CXX": "aarch64-linux-gnu-g++", **os.environ}
    subprocess.run([sys.executable, "-c", program, "--name"], cwd=COPY, env=environment, check=True)


def passes(arguments: list[str]) -> bool:
    environment = {"QEMU_CPU": PROCESSOR, **os.environ, "EAGERFLOW_COMPILED": "0"}
    # Compiling a module is slow here, so its bytecode is kept, and outlives the copy.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(HOME / "bytecode")}
    environment["PYTHONPATH"] = f"{COPY}:{PACKAGES}"
    return subprocess.run([PYTHON, *arguments], cwd=COPY, env=environment).returncode == 0


if __name__ == "__main__":
    if not shutil.which("qemu-aarch64"):
        sys.exit("qemu-aarch64 is missing: apt install qemu-user g++-aarch64-linux-gnu")
    if not PYTHON.exists():
        fetch_system()
        fetch_packages()
    write_python()
    copy_tree(COPY)
    build()
    failed = [shlex.join(each) for each in ([sys.argv[1:]] if sys.argv[1:] else RUNS) if not passes(each)]
    sys.exit(f"failed: {'; '.join(failed)}" if failed else 0)
