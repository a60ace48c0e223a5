"""Builds kernels/ into one shared library with a plain C ABI. All metadata is in setup.cfg."""

import contextlib
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

KERNELS = Path("kernels")
OBJECTS = Path("build", "kernels")
LIBRARY = Extension("eagerflow._backends.native.libkernels", sorted(map(str, KERNELS.rglob("*.cpp"))))
FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=fast"]
FLAGS += ["-Wall", "-Wno-psabi", f"-I{KERNELS}"]

# The baseline comes first: where objects share an inline function, the linker keeps the first copy.
ISA_FLAGS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    ISA_FLAGS["avx2"] = ["-mavx2", "-mfma"]
    ISA_FLAGS["avx512"] = ["-mavx2", "-mfma", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]


def find_compiler() -> list[str]:
    """The C++ compiler's command, with OpenMP if it has it."""
    compiler = shlex.split(os.environ.get("CXX") or shutil.which("g++") or "c++")
    link = ["-x", "c++", "-", "-o", os.devnull]
    program = b"#include <omp.h>\nint main() { return omp_get_thread_num(); }"
    if subprocess.run([*compiler, "-fopenmp", *link], input=program, capture_output=True).returncode == 0:
        return [*compiler, "-fopenmp"]
    print("warning: the C++ compiler has no OpenMP, so native kernels will use one thread", file=sys.stderr)
    return compiler


def with_headers(source: Path) -> list[Path]:
    """`source` and the headers of ours that it includes, directly or not."""
    files = [source]
    for file in files:
        for name in re.findall(r'^#include "(.+)"', file.read_text(encoding="utf-8"), re.MULTILINE):
            if KERNELS / name not in files:
                files.append(KERNELS / name)
    return files


def compile_object(compiler: list[str], source: Path, isa: str) -> Path:
    """Objects are named by a hash of all that went into them, so one that exists is up to date."""
    command = [*compiler, *FLAGS, *ISA_FLAGS[isa], f"-DEF_ISA={isa}", "-c", str(source)]
    inputs = [" ".join(command).encode(), *(file.read_bytes() for file in with_headers(source))]
    target = OBJECTS / f"{source.stem}.{isa}.{hashlib.sha256(b''.join(inputs)).hexdigest()[:16]}.o"
    if not target.exists():
        print(f"compiling {source} for {isa}", flush=True)
        for stale in OBJECTS.glob(f"{source.stem}.{isa}.*"):
            stale.unlink()
        produce(command, target)
    return target


def produce(command: list[str], target: Path) -> None:
    """Replaces `target` in one step, since a running process may have it mapped."""
    partial = target.with_suffix(".partial" + target.suffix)
    subprocess.run([*command, "-o", str(partial)], check=True)
    partial.replace(target)


def build_library(target: Path) -> None:
    compiler = find_compiler()
    import fcntl  # Not at the top: Windows lacks it, and installs without the library.

    OBJECTS.mkdir(parents=True, exist_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    jobs = [(Path(source), isa) for isa in ISA_FLAGS for source in LIBRARY.sources]
    with open(OBJECTS / "lock", "w") as lock, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        objects = list(pool.map(lambda job: compile_object(compiler, *job), jobs))
        produce([*compiler, "-shared", *map(str, objects)], target)


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def run(self) -> None:
        target = Path(self.get_ext_fullpath(LIBRARY.name))
        try:
            build_library(target)
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            # An install goes on without the library; `build_ext --inplace` asked for nothing else.
            if self.inplace and not self.editable_mode:
                raise SystemExit(f"error: could not build kernels/: {error}") from None
            print(f"warning: installing without native kernels: {error}", file=sys.stderr)
            target.unlink(missing_ok=True)  # An earlier build's library may not match this source.
            self.extensions = []


class BuildPackage(build_py):
    """Also installs the kernels' source, as `eagerflow/_kernels/`."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            shutil.copytree(KERNELS, Path(self.build_lib, "eagerflow", "_kernels"), dirs_exist_ok=True)


COMMANDS: dict[str, type] = {"build_ext": BuildKernels, "build_py": BuildPackage}

# pip builds with a setuptools that has this; `build_ext --inplace` may meet an older one, and needs no wheel.
with contextlib.suppress(ImportError):
    from setuptools.command.bdist_wheel import bdist_wheel

    class BuildWheel(bdist_wheel):
        """ctypes loads the library, so one wheel serves every Python on its platform."""

        def get_tag(self) -> tuple[str, str, str]:
            return "py3", "none", super().get_tag()[2]

    COMMANDS["bdist_wheel"] = BuildWheel

setup(ext_modules=[LIBRARY], cmdclass=COMMANDS)
