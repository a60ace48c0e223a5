"""A compiler holds the cuDNN and cuBLAS bindings against NVIDIA's headers. This needs no GPU."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eagerflow._backends.cuda import cublas, vendor
from eagerflow._backends.cuda.cudnn import api
from eagerflow._backends.cuda.cudnn.library import Cudnn

INCLUDES = [path for root in sys.path for path in Path(root, "nvidia").glob("*/include")]
pytestmark = pytest.mark.skipif(
    not any((each / "cudnn.h").exists() for each in INCLUDES) or not shutil.which("c++"),
    reason="needs NVIDIA's wheels and a C++ compiler",
)

# The runtime's headers need nvcc's. These few of its names are all that the two libraries' headers use.
RUNTIME = """
#pragma once
#include <stddef.h>
#include <stdint.h>
#define __host__
#define __device__
typedef struct CUstream_st* cudaStream_t;
typedef struct CUgraph_st* cudaGraph_t;
struct cuComplex; struct cuDoubleComplex; struct __half; struct __nv_bfloat16;
"""
PRELUDE = """
#include <cstddef>
#include <string_view>
#include <type_traits>
#undef __cplusplus  // which hides overloads that the libraries do not export
#include <cublas_v2.h>
#include <cudnn.h>
using namespace std;
template <class T> constexpr char letter() {
  if (is_pointer_v<T>) return 'p';
  if (is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
  if (sizeof(T) == 8) return is_signed_v<T> ? 'l' : 'z';
  return sizeof(T) != 4 ? '?' : is_unsigned_v<T> ? 'u' : 'i';
}
template <class Result, class... Parameters>
constexpr bool takes(Result (*)(Parameters...), string_view expected) {
  const char found[] = {letter<Parameters>()..., 0};
  return is_enum_v<Result> && sizeof(Result) == 4 && expected == found;
}
"""


def errors(folder, claims):
    for include in INCLUDES:  # copies, since from CUDA 13 on the runtime's headers lie beside them
        for pattern in ("cublas*.h", "cudnn*.h", "library_types.h"):
            for path in include.glob(pattern):
                shutil.copy(path, folder)
    for header in ("cuda_runtime_api.h", "driver_types.h", "cuComplex.h", "cuda_fp16.h", "cuda_bf16.h"):
        (folder / header).write_text('#include "runtime.h"\n')
    (folder / "runtime.h").write_text(RUNTIME)
    source = PRELUDE + "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", f"-I{folder}", "-xc++", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True, check=False).stderr


def test_signatures_constants_and_structs_match_the_headers(tmp_path):
    claims = [f"CUDNN_{name} == {int(value)}" for name, value in api.Constant.__members__.items()]
    claims += [f"{name} == {int(value)}" for name, value in cublas.Constant.__members__.items()]
    for library in (Cudnn, cublas.Cublas):
        for name, signature in library.signatures.items():
            claims.append(f'takes({library.prefix}{name}, "{signature.replace(" ", "")}")')
    for direction in ("Fwd", "BwdData", "BwdFilter"):
        struct = f"cudnnConvolution{direction}AlgoPerf_t"
        claims.append(f"sizeof({struct}) == {ctypes.sizeof(api.Performance)}")
        for name, _ in api.Performance._fields_:
            claims.append(f"offsetof({struct}, {name}) == {getattr(api.Performance, name).offset}")
    claims += [
        "is_same_v<decltype(cudnnGetVersion), size_t()>",
        "is_same_v<decltype(cudnnGetErrorString), const char*(cudnnStatus_t)>",
        "is_same_v<decltype(cudnnGetLastErrorString), void(char*, size_t)>",
        "is_same_v<decltype(cublasGetStatusName), const char*(cublasStatus_t)>",
    ]
    assert not errors(tmp_path, claims)


def test_the_compiler_notices_a_wrong_claim(tmp_path):
    found = errors(tmp_path, ['takes(cudnnSetStream, "pi")', "CUDNN_FMA_MATH == 2"])
    assert found.count("static assertion failed") == 2


def test_the_real_libraries_export_every_function_and_explain_a_refusal():
    soname = next(path.name for each in INCLUDES for path in each.parent.glob("lib/libcublas.so.*"))
    blas = cublas.Cublas(vendor.open_library(soname, ""))
    with pytest.raises(RuntimeError, match="cublasSetMathMode with CUBLAS_STATUS_NOT_INITIALIZED"):
        blas.SetMathMode(None, 0)
    cudnn = Cudnn(vendor.open_library("libcudnn.so.9", ""))
    with pytest.raises(RuntimeError, match="ConvolutionGroupCount with CUDNN_STATUS_BAD_PARAM") as raised:
        cudnn.SetConvolutionGroupCount(cudnn.create("ConvolutionDescriptor"), -1)
    assert not isinstance(raised.value, vendor.Unsupported)
