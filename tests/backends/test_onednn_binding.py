"""The ctypes binding agrees with oneDNN's headers, and finds or refuses a library."""

import ctypes
import enum
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eagerflow._backends.onednn import api, handle, library
from eagerflow._backends.onednn.api import Alg, Arg, Prop
from eagerflow._backends.onednn.memory import plain, strided
from eagerflow._backends.onednn.primitive import Primitive
from eagerflow._core import threads

INCLUDE = Path(sys.prefix, "include")
needs_headers = pytest.mark.skipif(not (INCLUDE / "dnnl.h").exists(), reason="needs onednn-devel-cpu-gomp")
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_onednn = pytest.mark.skipif(library.find() is None, reason="needs oneDNN")


@needs_headers
@needs_compiler
def test_enums_and_structures_match_the_headers():
    facts = [f"DNNL_MAX_NDIMS == {api.MAX_NDIMS}", f"DNNL_RUNTIME_OMP == {api.RUNTIME_OMP}"]
    for kind in vars(api).values():
        if isinstance(kind, enum.EnumMeta):
            prefix = "DNNL_ARG_" if kind is Arg else "dnnl_"
            facts += [f"{prefix}{name} == {member.value}" for name, member in kind.__members__.items()]
    for structure, name in ((api.Version, "dnnl_version_t"), (api.ExecArg, "dnnl_exec_arg_t")):
        facts.append(f"sizeof({name}) == {ctypes.sizeof(structure)}")
        facts += [f"offsetof({name}, {f}) == {getattr(structure, f).offset}" for f, _ in structure._fields_]
    source = "#include <dnnl.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-I", INCLUDE, "-xc", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


def letter(declaration):
    if re.search(r"\*|dnnl_(dims|engine|stream|memory|memory_desc|primitive(_desc|_attr)?)_t\b", declaration):
        return "p"
    return "f" if "float " in declaration else "z" if "size_t" in declaration else "i"


@needs_headers
def test_signatures_match_the_headers():
    text = "".join((INCLUDE / "oneapi/dnnl" / name).read_text() for name in ("dnnl.h", "dnnl_common.h"))
    declared = {
        name: letter(result + star) + "".join(letter(p) for p in parameters.split(",") if p != "void")
        for result, star, name, parameters in re.findall(
            r"(\w+) DNNL_API\s+(\*?)dnnl_(\w+)\((.*?)\);", text, re.DOTALL
        )
    }
    for name, signature in api.SIGNATURES.items():
        assert signature.replace(" ", "") == declared[name], name


@pytest.mark.parametrize(
    ("entry", "prefix"),
    [("p/lib/python3.10/site-packages", "p"), ("target", "target"), ("target", "target/local")],
)
def test_the_wheel_is_found_from_its_metadata(tmp_path, monkeypatch, entry, prefix):
    (tmp_path / entry / "onednn_cpu_gomp-2023.2.0.dist-info").mkdir(parents=True)
    expected = tmp_path / prefix / "lib/libdnnl.so.3"
    expected.parent.mkdir(parents=True, exist_ok=True)
    expected.touch()
    monkeypatch.delenv("EAGERFLOW_DNNL", raising=False)
    monkeypatch.syspath_prepend(tmp_path / entry)
    assert str(expected) in library._candidates()
    assert "--target" not in library._remedy()


def test_a_library_that_pip_left_out_of_a_target_gets_its_own_remedy(tmp_path, monkeypatch):
    (tmp_path / "onednn_cpu_gomp-2023.2.0.dist-info").mkdir()
    monkeypatch.setattr(library, "_candidates", lambda: iter(["libdnnl.so.3"]))
    monkeypatch.syspath_prepend(tmp_path)
    assert f"--prefix {tmp_path} onednn-cpu-gomp" in library._remedy()


@needs_compiler
@pytest.mark.parametrize(
    ("version", "reason"),
    [("2, 6, 0, 0, 2", "version 2.6"), ("3, 1, 0, 0, 4", "OpenMP"), ("3, 1, 0, 0, 2", "dnnl_engine_create")],
)
def test_an_unsuitable_library_is_refused(tmp_path, monkeypatch, version, reason):
    source = (
        f"struct {{int a, b, c; char *h; unsigned r;}} v = {{{version}}}; void *dnnl_version() {{return &v;}}"
    )
    path = tmp_path / "libfake.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, "-xc", "-"], input=source, text=True, check=True)
    monkeypatch.setenv("EAGERFLOW_DNNL", str(path))
    assert reason in library._search()


def softmax_of(x):
    rows = plain(x.shape)
    given = strided(x.shape, [stride // 4 for stride in x.strides])
    parameters = (Prop.forward_inference, Alg.softmax_accurate, rows, rows, 1)
    return Primitive("softmax_forward", *parameters, inputs={Arg.SRC: given}, outputs={Arg.DST: rows})


@needs_onednn
@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.T, lambda x: x[::2, 1:9:2]],
)
def test_a_primitive_reorders_what_it_cannot_read(view):
    x = view(np.random.default_rng(0).standard_normal((6, 10), dtype=np.float32))
    out = np.empty(x.shape, np.float32)
    softmax_of(x)(x, out)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


@needs_onednn
def test_the_cache_evicts_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(handle, "CACHE_CAPACITY", 2)
    handle.drop()
    x = np.ones((2, 3), np.float32)
    first, second, third = (softmax_of(x) for _ in range(3))
    for primitive in (first, second, first, third):
        primitive(x, x)
    assert [primitive for primitive, _ in handle.current().cache] == [first, third]


@needs_onednn
def test_the_thread_count_keys_the_cache_and_leaves_openmp_as_it_was(monkeypatch):
    handle.drop()
    x = np.ones((2, 3), np.float32)
    softmax, before = softmax_of(x), library.dnnl().omp_get_max_threads()
    for count in (1, 3, 1):
        monkeypatch.setattr(threads, "_num_threads", count)
        softmax(x, x)
        assert library.dnnl().omp_get_max_threads() == before
    assert (handle.current().hits, handle.current().misses) == (1, 2)
