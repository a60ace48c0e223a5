"""Builds kernels/ into one shared library, and compiles the hot path. All metadata is in setup.cfg."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

KERNELS = Path("kernels")
OBJECTS = Path("build", "kernels")
LIBRARY = Extension("eagerflow._backends.native.libkernels", sorted(map(str, KERNELS.rglob("*.cpp"))))
FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=fast"]
FLAGS += ["-Wno-psabi", f"-I{KERNELS}"]

# On macOS, cibuildwheel names the processor to build for.
ARCHITECTURE = shlex.split(os.environ.get("ARCHFLAGS", "")) if sys.platform == "darwin" else []

CORE = Path("build", "core")
MODULES = CORE / sys.implementation.cache_tag
C_COMPILER = [*shlex.split(os.environ.get("CC") or "cc"), *ARCHITECTURE]
# Apple's linker must be told that the interpreter has the symbols that a module lacks.
LINKING = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-fno-plt", "-shared"]
CORE_FLAGS = ["-O2", "-g0", "-fPIC", *LINKING, "-fwrapv", "-fno-strict-aliasing", "-DNDEBUG"]
CORE_FLAGS += shlex.split(os.environ.get("CFLAGS", ""))
# Types come from the .pxd files alone. Annotations are mypy's, to which an `int` may be any size.
DIRECTIVES = "language_level=3,annotation_typing=False,auto_pickle=False,nonecheck=True,overflowcheck=True"
START = "from cython import binding, cclass, no_gc; start_machine()"

# The baseline comes first: where objects share an inline function, the linker keeps the first copy.
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]
ISA_FLAGS = {"baseline": [], "avx2": AVX2, "avx512": AVX512}


def find_compiler() -> tuple[list[str], list[str]]:
    """The C++ compiler's command, and the instruction sets of its target, which may not be this machine."""
    compiler = [*shlex.split(os.environ.get("CXX") or shutil.which("g++") or "c++"), *ARCHITECTURE]
    compiler += ["-pthread", "-Wall"]
    describe = ["-x", "c++", "-dM", "-E", os.devnull]
    macros = subprocess.run([*compiler, *describe], capture_output=True, text=True, check=True).stdout.split()
    if "__clang__" in macros:
        compiler.append("-fno-lax-vector-conversions")  # GCC's default, which overloads on vectors need
        # Masks are joined by `&` and `|`, a hint need not be taken, and lambdas advance loops.
        compiler += ["-Wno-bitwise-conditional-parentheses", "-Wno-bool-operation", "-Wno-pass-failed"]
        compiler += ["-Wno-for-loop-analysis"]
    else:
        compiler.append("-fno-schedule-insns")  # as on x86; on aarch64 it would spill a tile's sums
    if subprocess.run([*compiler, "-fopenmp-simd", *describe], capture_output=True).returncode == 0:
        compiler.append("-fopenmp-simd")  # hints for loops, which need no runtime
    return compiler, list(ISA_FLAGS) if "__x86_64__" in macros else ["baseline"]


def with_headers(source: Path) -> list[Path]:
    """`source` and the headers of ours that it includes, directly or not."""
    files = [source]
    for file in files:
        for name in re.findall(r'^#include "(.+)"', file.read_text(encoding="utf-8"), re.MULTILINE):
            if KERNELS / name not in files:
                files.append(KERNELS / name)
    return files


def instruction_sets(source: Path) -> list[str]:
    """A file whose loops gain nothing from wider vectors says so, and is compiled once."""
    return ["baseline"] if "\nEF_BASELINE_ONLY\n" in source.read_text(encoding="utf-8") else list(ISA_FLAGS)


def compile_object(compiler: list[str], source: Path, isa: str) -> Path:
    """Objects are named by a hash of all that went into them, so one that exists is up to date."""
    command = [*compiler, *FLAGS, *ISA_FLAGS[isa], f"-DEF_ISA={isa}", "-c", str(source)]
    target = OBJECTS / f"{source.stem}.{isa}.{digest(' '.join(command), with_headers(source))}.o"
    if not target.exists():
        print(f"compiling {source} for {isa}", flush=True)
        for stale in OBJECTS.glob(f"{source.stem}.{isa}.*"):
            stale.unlink()
        produce(command, target)
    return target


def execute(command: list[str], cwd: Path | None = None) -> None:
    """Shows what a tool says, and keeps it in the error if the tool fails."""
    done = subprocess.run(command, cwd=cwd, stderr=subprocess.PIPE, text=True, errors="replace")
    print(done.stderr, end="", file=sys.stderr)
    done.check_returncode()


def reason_for(error: Exception) -> str:
    """In one line: a compiler's first error, or else its last words."""
    if not isinstance(error, subprocess.CalledProcessError):
        return f"the build failed: {error}"
    lines = (error.stderr or "").strip().splitlines() or [f"exit status {error.returncode}"]
    errors = (line for line in lines if re.search(r"error:|\bld: ", line))
    return f"{error.cmd[0]} failed: {next(errors, lines[-1]).strip()[:400]}"


def produce(command: list[str], target: Path) -> None:
    """Replaces `target` in one step, since a running process may have it mapped."""
    partial = target.with_suffix(".partial" + target.suffix)
    execute([*command, "-o", str(partial)])
    partial.replace(target)


@contextmanager
def workers(folder: Path) -> Iterator[ThreadPoolExecutor]:
    """For a build that has `folder` to itself."""
    import fcntl  # Not at the top: Windows lacks it, and installs with nothing built.

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock, ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield pool


def build_library(target: Path) -> None:
    compiler, isas = find_compiler()
    target.parent.mkdir(parents=True, exist_ok=True)
    sources = [Path(source) for source in LIBRARY.sources]
    jobs = [(source, isa) for isa in isas for source in sources if isa in instruction_sets(source)]
    with workers(OBJECTS) as pool:
        objects = list(pool.map(lambda job: compile_object(compiler, *job), jobs))
        produce([*compiler, "-shared", *map(str, objects)], target)


def with_cimports(declaration: Path) -> list[Path]:
    """A .pxd file and those of ours that it cimports, directly or not."""
    files = [declaration]
    for file in files:
        for name in re.findall(
            r"^(?:from|cimport) (eagerflow\S+)", file.read_text(encoding="utf-8"), re.MULTILINE
        ):
            if (each := Path(*name.split(".")).with_suffix(".pxd")) not in files:
                files.append(each)
    return files


def digest(tools: str, files: list[Path]) -> str:
    return hashlib.sha256(b"".join([tools.encode(), *map(Path.read_bytes, files)])).hexdigest()[:16]


def translate_module(source: Path, name: str, version: str) -> Path:
    """A module as C, which serves every Python. Cython reads the copy of the declarations in `CORE`."""
    translated = CORE / f"{name}-{version}.c"
    if not translated.exists():
        for stale in CORE.glob(f"{name}-*"):
            stale.unlink()
        # machine.pxd gives these names in C. The lines stay, for tracebacks.
        imports = re.compile(
            r"^from eagerflow\._core\.machine import (\(.*?\)|.*?$)", re.MULTILINE | re.DOTALL
        )
        text = imports.sub(
            lambda match: START + "\n" * match[0].count("\n"), source.read_text(encoding="utf-8")
        )
        (CORE / source).write_text(text, encoding="utf-8")
        cython = [sys.executable, "-m", "cython", "-X", DIRECTIVES, "--module-name", name, "-I.", str(source)]
        execute(cython, cwd=CORE)
        (CORE / source.with_suffix(".c")).replace(translated)
    return translated


def compile_module(source: Path, declarations: list[Path]) -> Path:
    """One module of the hot path, for this Python."""
    import Cython
    import numpy as np

    includes = [f"-I{each}" for each in (sysconfig.get_path("include"), np.get_include())]
    compiler = [*C_COMPILER, *CORE_FLAGS]
    name, files = ".".join(source.with_suffix("").parts), [source, *declarations]
    translator = f"{DIRECTIVES} {START} {Cython.__version__}"
    target = MODULES / f"{name}-{digest(f'{compiler} {translator} {sys.version}', files)}.so"
    if not target.exists():
        print(f"compiling {source}", flush=True)
        for stale in MODULES.glob(f"{name}-*"):
            stale.unlink()
        translated = translate_module(source, name, digest(translator, files))
        produce([*compiler, *includes, str(translated)], target)
    return target


def build_core(folder: Path) -> None:
    """See eagerflow/_core/loader.py, which reads the listing."""
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    listing = folder / f"sources{suffix}.txt"
    listing.unlink(missing_ok=True)
    subprocess.run([*C_COMPILER, "--version"], capture_output=True, text=True, check=True)
    declarations = sorted(Path("eagerflow").rglob("*.pxd"))
    sources = [each.with_suffix(".py") for each in declarations if each.stem != "machine"]
    folder.mkdir(parents=True, exist_ok=True)
    with workers(CORE) as pool:
        MODULES.mkdir(exist_ok=True)
        shutil.rmtree(CORE / "eagerflow", ignore_errors=True)
        for each in declarations:
            (CORE / each.parent).mkdir(parents=True, exist_ok=True)
            shutil.copy(each, CORE / each)
            for package in each.parents[:-1]:
                (CORE / package / "__init__.py").touch()
        cimports = [with_cimports(source.with_suffix(".pxd")) for source in sources]
        for built in pool.map(compile_module, sources, cimports):
            shutil.copy(built, folder / "partial")
            (folder / "partial").replace(folder / (built.name.partition("-")[0] + suffix))
    lines = (f"{each.as_posix()} {zlib.crc32(each.read_bytes())}\n" for each in (*sources, *declarations))
    listing.write_text("".join(lines), encoding="utf-8")


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def run(self) -> None:
        target = Path(self.get_ext_fullpath(LIBRARY.name))
        if not self.attempt("native kernels", build_library, target):
            target.unlink(missing_ok=True)  # An earlier build's library may not match this source.
            self.extensions = []
        self.attempt("a compiled core", build_core, target.parents[2] / "_core" / "compiled")

    def attempt(self, part: str, build: Callable[[Path], None], target: Path) -> bool:
        """pip hides a build's output, so a failure leaves a note for eagerflow/_core/loader.py."""
        note = target.with_suffix(".failure")
        note.unlink(missing_ok=True)
        try:
            build(target)
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            # An install goes on without it; `build_ext --inplace` asked for nothing else.
            if self.inplace and not self.editable_mode:
                raise SystemExit(f"error: could not build {part}: {reason_for(error)}") from None
            print(f"warning: installing without {part}: {reason_for(error)}", file=sys.stderr)
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(reason_for(error), encoding="utf-8")
            return False
        return True


class BuildPackage(build_py):
    """Also installs the kernels' source, as `eagerflow/_kernels/`, and the manual, as `eagerflow/_docs/`."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            shutil.copytree(KERNELS, Path(self.build_lib, "eagerflow", "_kernels"), dirs_exist_ok=True)
            manual = shutil.copytree("docs", Path(self.build_lib, "eagerflow", "_docs"), dirs_exist_ok=True)
            shutil.copy("CHANGELOG.md", manual)


setup(ext_modules=[LIBRARY], cmdclass={"build_ext": BuildKernels, "build_py": BuildPackage})
