"""The models of the race against inference runtimes, traced."""

import pytest
import runtime_models

import eagerflow as ef
from eagerflow._backends.native import library
from eagerflow._graph.program import Program

pytestmark = pytest.mark.skipif(not library.available(), reason="fusion needs the native kernels")
_CASES = [(name, "float32") for name in runtime_models.MODELS if name != "minilm_16x128"]


@pytest.mark.parametrize(("name", "dtype"), [*_CASES, ("llama_decode", "bfloat16")])
@ef.no_grad()
def test_a_model_is_one_native_call_with_eager_results(name, dtype, monkeypatch):
    monkeypatch.setattr(runtime_models, "LAYERS", 2)
    monkeypatch.setattr(runtime_models, "VOCABULARY", 500)
    model, inputs = runtime_models.ready(ef, name, dtype)
    traced, programs, run = ef.jit.trace(model, inputs, check_trace=False), [], Program.run
    first = traced(*inputs)
    traced(*inputs)
    monkeypatch.setattr(Program, "run", lambda self, *rest: programs.append(self) or run(self, *rest))
    ef.testing.assert_close(traced(*inputs), first, rtol=0, atol=0)
    tolerance = 1e-4 if dtype == "float32" else 0.1
    ef.testing.assert_close(first, model(*inputs), rtol=tolerance, atol=tolerance)
    (program,) = programs
    assert [part.call for part in program.parts] == [None] and not program.refusals
