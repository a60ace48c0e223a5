"""Kernels from kernels/cuda/: built by NVRTC on first use, kept on disk, and launched by CuPy."""

from __future__ import annotations

import functools
import hashlib
import os
import struct
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from eagerflow._atomic import replacing
from eagerflow._backends.cuda import runtime
from eagerflow._core.dispatch.backends import Backend, Run, choose
from eagerflow._core.values import dtype as dtypes
from eagerflow._core.values.spec import CACHE_SIZE

kernels = Backend("nvrtc", rank=20, device_type="cuda")

THREADS, WARP = 256, 32  # as in kernels/cuda/device.cuh
FLOATS = {dtypes.float32: "float", dtypes.float16: "float16", dtypes.bfloat16: "bfloat16"}
TYPE_CODES = {each: code for code, each in enumerate(FLOATS)}  # for `Floats` there
REALS = {dtypes.float32: "float", dtypes.float64: "double"}
Dim: TypeAlias = tuple[int, ...]  # a size, and each array's stride

_OLDEST = 70  # for __grid_constant__
_PACKAGE = Path(__file__).parents[2]
HEADERS = _PACKAGE / "_kernels" if (_PACKAGE / "_kernels").is_dir() else _PACKAGE.parent / "kernels"


def source(header: str, kernel: str, nbytes: int) -> str:
    return (
        f'#include "cuda/{header}.cuh"\nnamespace ef {{ using Kernel = {kernel}; }}\n'
        f'static_assert(sizeof(ef::Kernel) == {nbytes}, "the launcher packs other arguments");\n'
        'extern "C" __global__ void run(const __grid_constant__ ef::Kernel kernel) { kernel.run(); }\n'
    )


def target(capability: int) -> str:
    """What NVRTC builds for: the GPU itself, or for one that it does not know, PTX that the driver builds."""
    nvrtc = runtime.cupy().cuda.nvrtc
    known = [each for each in nvrtc.getSupportedArchs() if each >= _OLDEST]
    if capability < min(known):
        remedy = "use eagerflow[cuda12]" if capability >= _OLDEST else "use a newer GPU, or the CPU"
        raise RuntimeError(
            f"with NVRTC {'.'.join(map(str, nvrtc.getVersion()))} the kernels need compute capability "
            f"{min(known) / 10} or later, but the GPU has {capability / 10}; {remedy}"
        )
    nearest = max(each for each in known if each <= capability)
    return f"sm_{nearest}" if nearest == capability else f"compute_{nearest}"


def build(text: str, target: str) -> bytes:
    """The cubin or the PTX. This needs no GPU."""
    nvrtc = runtime.cupy().cuda.nvrtc
    program = nvrtc.createProgram(text, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-std=c++17", f"-arch={target}", f"-I{HEADERS}"])
        return bytes((nvrtc.getCUBIN if target.startswith("sm_") else nvrtc.getPTX)(program))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        raise RuntimeError(f"NVRTC cannot build a kernel for {target}: {error}\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _headers_digest() -> str:
    files = sorted([*HEADERS.glob("common/*.h"), *HEADERS.glob("cuda/*.cuh")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="eagerflow-")


def _cache_folder() -> Path:
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(os.environ.get("EAGERFLOW_CUDA_CACHE") or caches / "eagerflow" / "cuda")
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return Path(_scratch().name)
    return folder


def built(text: str, capability: int) -> Path:
    """The kernel's file. It is named by a hash of all that went into it, so one that exists is up to date."""
    key = text, capability, runtime.cupy().cuda.nvrtc.getVersion(), _headers_digest()
    architecture = target(capability)
    suffix = "cubin" if architecture.startswith("sm_") else "ptx"
    path = _cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{suffix}"
    if not path.exists() and not os.access(path.parent, os.W_OK):
        path = Path(_scratch().name, path.name)
    if not path.exists():
        code = build(text, architecture)
        with replacing("the CUDA kernel cache", path) as file:
            file.write(code)
    return path


@functools.lru_cache(CACHE_SIZE)
def _function(text: str, capability: int) -> Any:
    return runtime.cupy().RawModule(path=str(built(text, capability))).get_function("run")


def launcher(
    header: str, kernel: str, fields: str, constants: Sequence[int | float] = ()
) -> Callable[..., None]:
    """`launch(blocks, threads, *values)` for a kernel's struct.

    `fields` is the `struct` format of the values, and the `constants` are the fields that follow them.
    """
    packer = struct.Struct(fields)
    tail = b"".join(struct.pack("d" if type(each) is float else "q", each) for each in constants)
    whole = np.dtype(f"V{packer.size + len(tail)}")  # CuPy passes an array of one element by value
    function = _function(source(header, kernel, whole.itemsize), runtime.capability())

    def launch(blocks: int, threads: int, *values: Any) -> None:
        function((blocks,), (threads,), (np.frombuffer(packer.pack(*values) + tail, whole),))

    return launch


def planned(name: str, *arguments: Any) -> Run:
    """The kernel of another op, for one that is made of several."""
    chosen = choose(name, arguments)
    assert chosen is not None
    return chosen[1].run


def blocks_for(count: int, per_block: int = THREADS) -> int:
    return -(-count // per_block)


def row_threads(width: int) -> int:
    """The size of a block that shares out a row."""
    return min(THREADS, WARP * blocks_for(width, 4 * WARP))


def index_type(count: int) -> str:
    return "u32" if count < 2**32 else "u64"


def merged(dims: Iterable[Dim], arrays: int, leader: int = -1) -> list[Dim]:
    """The fewest dimensions that cover the same elements, innermost first by the leader's strides."""
    result: list[Dim] = []
    for dim in sorted((dim for dim in dims if dim[0] != 1), key=lambda dim: dim[leader]):
        if result and dim[1:] == tuple(stride * result[-1][0] for stride in result[-1][1:]):
            result[-1] = (result[-1][0] * dim[0], *result[-1][1:])
        else:
            result.append(dim)
    return result or [(1, *[0] * arrays)]


def flat(dims: Iterable[Dim]) -> list[int]:
    return [field for dim in dims for field in dim]
