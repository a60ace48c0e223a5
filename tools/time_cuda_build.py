"""Print how long NVRTC takes to build a kernel, and how long the cache takes to give it. No GPU is needed."""

import os
import tempfile
import time

from eagerflow._backends.cuda import compiler, runtime

KERNELS = [
    ("elementwise", "Map<Gelu, u32, 1, float, Input<0, float>>", 48),
    ("elementwise", "Map<Add, u32, 1, float, Input<0, float>, Input<1, float>>", 64),
    ("layer_norm", "LayerNorm", 64),
]


def main() -> None:
    print(
        "NVRTC {}.{}, for sm_80; the first row also starts it".format(*runtime.cupy().cuda.nvrtc.getVersion())
    )
    with tempfile.TemporaryDirectory() as os.environ["EAGERFLOW_CUDA_CACHE"]:
        for header, kernel, nbytes in KERNELS:
            times = []
            for _ in range(2):
                start = time.perf_counter()
                compiler.built(compiler.source(header, kernel, nbytes), 80).read_bytes()
                times.append(time.perf_counter() - start)
            print(f"first {times[0]:.3f} s, cached {times[1]:.4f} s: {kernel}")


if __name__ == "__main__":
    main()
