"""Runs tests on kernels/ and the core, built with AddressSanitizer and UBSan, once for each instruction set.

All happens in a copy of the tree under build/, so the ordinary library stays. Arguments go to pytest.
`EAGERFLOW_ISA` picks one instruction set.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COPY = ROOT / "build" / "sanitize"
COMPILER = shlex.split(os.environ.get("CXX") or "g++")
FLAGS = "-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
FLAGS += " -fno-sanitize=alignment"  # tensors share unaligned memory, which kernels read where it lies
TESTS = ["tests/fuzz", "tests/backends/test_native_kernels.py", "tests/backends/test_fast_convolutions.py"]
TESTS += ["tests/backends/test_winograd_guard.py", "tests/core/test_inplace.py"]
TESTS += [f"tests/backends/test_native_{each}.py" for each in ("products", "linalg", "folds")]
TESTS += ["tests/core/test_aliasing.py", "tests/core/test_shortcuts.py"]
TESTS += ["tests/graph/test_passes.py", "tests/graph/test_random_programs.py"]
TESTS += ["-k", "not copies_only_the_saved_elements"]  # it counts the pool's bytes, and the pool is off


def copy_tree(copy: Path) -> None:
    copy.mkdir(parents=True, exist_ok=True)
    for folder in ("eagerflow", "kernels", "tests"):
        shutil.rmtree(copy / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.so"))
    for file in ROOT.iterdir():
        if file.is_file():
            shutil.copy(file, copy)


def build() -> None:
    # Through a shell, so that these flags come after setup.py's and win.
    compilers = {
        name: shlex.join(["sh", "-c", f'exec {shlex.join(compiler)} "$@" {FLAGS}', "sh"])
        for name, compiler in (("CXX", COMPILER), ("CC", shlex.split(os.environ.get("CC") or "gcc")))
    }
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(command, cwd=COPY, env={**os.environ, **compilers}, check=True)


def runtime(name: str) -> str:
    return subprocess.check_output([*COMPILER, f"-print-file-name={name}"], text=True).strip()


def instruction_sets() -> list[str]:
    if chosen := os.environ.get("EAGERFLOW_ISA"):
        return [chosen]
    from eagerflow._backends.native.library import ISAS, isa

    return list(ISAS[: ISAS.index(isa()) + 1])


def passes(isa: str, arguments: list[str]) -> bool:
    print(f"sanitizing {isa}", flush=True)
    environment = {
        **os.environ,
        "EAGERFLOW_ISA": isa,
        "PYTHONPATH": str(COPY),
        # Python is not built with the sanitizer, whose runtime must load first and find C++'s throw.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:redzone=128",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    # A report goes to the descriptor as the process ends, so pytest must not capture that.
    command = [sys.executable, "-m", "pytest", "-p", "tests.fuzz.sanitized", "--capture=sys", *arguments]
    return subprocess.run(command, cwd=COPY, env=environment).returncode == 0


if __name__ == "__main__":
    copy_tree(COPY)
    build()
    failed = [isa for isa in instruction_sets() if not passes(isa, sys.argv[1:] or TESTS)]
    sys.exit(f"failed on {', '.join(failed)}" if failed else 0)
