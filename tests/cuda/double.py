"""A stand-in for CuPy and a GPU, on the host. It proves wiring, and is no run on hardware.

It refuses host access to device memory, wrong sizes and freed pointers. Kernels are their real source,
which the host's compiler builds with `host.h`. All work is done at once, so it shows no race.
"""

import contextlib
import ctypes
import hashlib
import os
import subprocess
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from eagerflow._backends.cuda import compiler, faults, runtime
from eagerflow._core.dispatch.backends import forget_plans
from tests.cuda import arrays, libraries
from tests.cuda.arrays import ndarray
from tests.cuda.memory import TAG, Violation, heap, view

SHIM = Path(__file__).with_name("host.h")
BUILT = Path(__file__).parents[2] / "build" / "cuda-double"
ENTRY = """
static const void* arguments;
extern "C" bool launch(unsigned blocks, unsigned threads, const void* given) {
  arguments = given, body = [] { run(*(const ef::Kernel*)arguments); };
  return run_grid(blocks, threads);
}
"""

sources = set()  # of every kernel that was asked for
log = []  # "wait" for each wait of the host, (source, stream) for a launch, (stream, "follows", other)
_pinned = weakref.WeakValueDictionary()
_launching = threading.Lock()


def _built(text, capability):
    sources.add(text)
    key = text + SHIM.read_text() + ENTRY + compiler._headers_digest()
    library = BUILT / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        flags = [
            "-std=c++17",
            "-O1",
            "-shared",
            "-fPIC",
            "-nostdlib",
            "-fno-exceptions",
            "-fcf-protection=none",
        ]
        command = [
            "g++",
            *flags,
            f"-I{compiler.HEADERS}",
            "-include",
            SHIM,
            "-o",
            partial,
            "-x",
            "c++",
            "-",
            "-lgcc",
        ]
        subprocess.run(command, input=text + ENTRY, text=True, check=True)
        partial.replace(library)
    return library


class RawModule:
    def __init__(self, path):
        self.path, self.launch = path, ctypes.CDLL(path).launch
        self.launch.restype = ctypes.c_bool

    def get_function(self, name):
        return self.run

    def run(self, grid, block, arguments):
        (blocks,), (threads,), (packed,) = grid, block, arguments
        if not (
            0 < blocks < 2**31
            and threads in range(32, 257, 32)
            and packed.size == 1
            and packed.nbytes <= 4096
        ):
            raise Violation(f"cannot launch {grid} blocks of {block} with {packed.nbytes} bytes of arguments")
        words = packed.view(np.uint64).copy()
        is_pointer = words >> 48 == TAG >> 48
        pointers = words[is_pointer].tolist()
        for pointer in pointers:
            heap.find(pointer)
        words[is_pointer] -= np.uint64(TAG)
        log.append((self.path, _local.stream))
        with _launching:
            if not self.launch(blocks, threads, words.tobytes()):
                raise Violation("the threads of a block reached different barriers")
        for pointer in pointers:
            heap.check_guards(pointer)


class Stream:
    done = True

    def __init__(self, non_blocking=False, priority=0):
        self.ptr, self._before = id(self), []

    def synchronize(self):
        log.append("wait")

    def is_capturing(self):
        return False

    def wait_event(self, event):
        assert event.stream
        log.append((self, "follows", event.stream))

    def use(self):
        _local.stream = self

    def __enter__(self):
        self._before.append(_local.stream)
        self.use()

    def __exit__(self, *exception):
        self._before.pop().use()


class ExternalStream(Stream):
    def __init__(self, ptr, device_id):
        self.ptr, self._before = ptr, []


Stream.null = Stream()
Stream.null.ptr = 0


class _Local(threading.local):
    stream = Stream.null


_local = _Local()


class Event:
    done, stream, synchronize = True, None, Stream.synchronize

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        pass

    def record(self, stream):
        self.stream = stream


class Device(contextlib.nullcontext):
    compute_capability, pci_bus_id = "80", "0000:07:00.0"

    def use(self):
        pass


def _memcpy(target, source, nbytes, kind, stream):
    def on_host(pointer):
        return view(pointer, (nbytes,), np.uint8).ctypes.data if pointer >= TAG else pointer

    if max(target, source) < TAG:
        raise Violation("a copy between two host addresses")
    ctypes.memmove(on_host(target), on_host(source), nbytes)


def _alloc_pinned(nbytes):
    block = np.empty(nbytes, np.uint8)
    _pinned[block.ctypes.data] = block
    return block


def _attributes(address):
    return SimpleNamespace(
        type=int(any(0 <= address - start < len(block) for start, block in _pinned.items()))
    )


def fake_cupy():
    properties = {"name": b"test double", "major": 8, "minor": 0, "totalGlobalMem": heap.limit}
    api = SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: {**properties, "multiProcessorCount": 1},
        deviceSynchronize=Stream.null.synchronize,
        memcpyAsync=_memcpy,
        memsetAsync=lambda pointer, value, nbytes, stream: view(pointer, (nbytes,), np.uint8).fill(value),
        memGetInfo=lambda: (heap.limit - heap.used, heap.limit),
        pointerGetAttributes=_attributes,
        memcpyDefault=4,
        memoryTypeHost=1,
    )
    cuda = SimpleNamespace(
        runtime=api,
        alloc=heap.allocate,
        alloc_pinned_memory=_alloc_pinned,
        get_current_stream=lambda: _local.stream,
        get_elapsed_time=lambda start, end: 0.0,
        Device=Device,
        Event=Event,
        Stream=Stream,
        ExternalStream=ExternalStream,
    )
    return SimpleNamespace(
        cuda=cuda,
        ndarray=ndarray,
        RawModule=RawModule,
        get_default_memory_pool=lambda: heap,
        asarray=lambda source: source.__cuda_array_interface__["owner"],
    )


def forget():
    """Drop all that the backend knows of a device."""
    for cached in (runtime.require_devices, runtime.device_count, compiler._function):
        cached.cache_clear()
    for table in (runtime.peaks, runtime._below_peak, faults._slots, log):
        table.clear()
    forget_plans()


@contextlib.contextmanager
def installed(witness=None):
    """Make "cuda" the double for a block. A `witness` is real CuPy, which must accept each call too."""
    cupy, cupyx = fake_cupy(), SimpleNamespace(errstate=lambda linalg: contextlib.nullcontext())
    with contextlib.ExitStack() as stack:
        stack.callback(forget)
        stack.enter_context(mock.patch.multiple(runtime, cupy=lambda: cupy, cupyx=lambda: cupyx))
        stack.enter_context(mock.patch.object(compiler, "built", _built))
        stack.enter_context(mock.patch.object(arrays, "witness", witness))
        forget()
        stack.enter_context(libraries.installed())
        yield
