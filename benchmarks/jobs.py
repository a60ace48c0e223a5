"""Ten jobs on PyTorch's libraries. `python jobs.py NAME SECONDS` times one on whatever `torch` is.

A job loads its model and returns a step. The step's result must agree between the libraries; where rounding
or chance decides the values, it is only their number.
"""

import itertools
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from measure import resident_mb
from timing import LEAST_STEPS, median_seconds, repeat

Step = Callable[[], Any]
ENCODER, CHAT = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_VOCABULARY = "old harbour lights were seen from every hill before the storm and no ship came home that night"


_MODELS: list[Any] = []  # what the job would hand to `torch.compile`


def _model(model: Any) -> Any:
    _MODELS.append(model)
    return model


def _texts(count: int, fewest: int, most: int) -> list[str]:
    draw = np.random.default_rng(1)
    lengths = draw.integers(fewest, most, count)
    return [" ".join(draw.choice(_VOCABULARY.split(), length)) for length in lengths]


def embed_corpus() -> Step:
    from sentence_transformers import SentenceTransformer

    encoder, corpus = SentenceTransformer(ENCODER), _texts(128, 4, 60)
    _model(encoder[0].auto_model)
    return lambda: encoder.encode(corpus, batch_size=32)[:, :8]


def embed_queries() -> Step:
    from sentence_transformers import SentenceTransformer

    encoder, queries = SentenceTransformer(ENCODER), _texts(40, 4, 25)
    _model(encoder[0].auto_model)
    return lambda: [encoder.encode(query)[:8] for query in queries]


def classify_text() -> Step:
    from transformers import pipeline

    judge = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    reviews = _texts(12, 4, 40)
    _model(judge.model)
    return lambda: [verdict["score"] for verdict in judge(reviews)]


def _continuation(name: str, bits: int | None = None) -> Step:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = _model(AutoModelForCausalLM.from_pretrained(name))
    if bits:
        from eagerflow.quantization import quantize_weights

        model = quantize_weights(model, bits=bits)
    prompt = AutoTokenizer.from_pretrained(name)(_texts(1, 51, 52), return_tensors="pt")
    return lambda: model.generate(**prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False)[0].tolist()


def chat(bits: int | None = None) -> Step:
    step = _continuation(CHAT, bits)
    return lambda: len(step())


def complete() -> Step:
    return _continuation("distilbert/distilgpt2")


def transcribe() -> Step:
    from transformers import AutoFeatureExtractor, WhisperForConditionalGeneration

    name, rate = "openai/whisper-tiny", 16_000
    seconds = np.arange(5 * rate, dtype=np.float32) / rate
    chirp = np.sin(2 * np.pi * (200 + 80 * seconds) * seconds)
    features = AutoFeatureExtractor.from_pretrained(name)(chirp, sampling_rate=rate, return_tensors="pt")
    model = _model(WhisperForConditionalGeneration.from_pretrained(name))
    return lambda: model.generate(**features, language="en", min_new_tokens=24, max_new_tokens=24)[0].tolist()


def _recognition(name: str, pretrained: bool) -> Step:
    import timm
    import torch

    model = _model(timm.create_model(name, pretrained=pretrained).eval())
    image = torch.from_numpy(np.random.default_rng(1).normal(size=(1, 3, 224, 224))).float()

    @torch.no_grad()
    def step() -> Any:
        scores = model(image).numpy()
        return scores if pretrained else scores.size

    return step


def timm_resnet50() -> Step:
    return _recognition("resnet50.a1_in1k", True)


def timm_efficientnet() -> Step:
    return _recognition("efficientnet_b0", False)


def fine_tune(lengths: Sequence[int] = (48,)) -> Step:
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased").train()
    optimizer, draw = torch.optim.AdamW(model.parameters(), lr=1e-5), np.random.default_rng(1)
    batches = itertools.cycle([torch.tensor(draw.integers(1000, 9000, (8, each))) for each in lengths])
    labels = torch.tensor(draw.integers(0, 2, 8))
    _model(model)

    def step() -> Any:
        result = model(next(batches), labels=labels)
        result.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return result.logits.isfinite().sum().item()

    return step


def ppo() -> Step:
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0)
    _model(agent.policy)
    return lambda: agent.learn(512).num_timesteps


JOBS = {
    job.__name__: job
    for job in (
        embed_corpus, embed_queries, classify_text, chat, complete, transcribe, timm_resnet50,
        timm_efficientnet, fine_tune, ppo,
    )
}  # fmt: skip


def timed(name: str, seconds: float, compiled: bool = False, **options: Any) -> dict[str, Any]:
    import torch

    step, results = JOBS[name](**options), []
    for model in _MODELS if compiled else ():
        model.forward = torch.compile(model.forward)
    first = repeat(lambda: results.append(step()), 0, LEAST_STEPS)
    steady = median_seconds(step, seconds)
    figures = {"step_ms": 1e3 * steady, "first_ms": 1e3 * sum(first), "peak_mb": resident_mb("VmHWM")}
    return {"figures": figures, "result": np.ravel(results[0]).tolist()}


if __name__ == "__main__":
    print(
        json.dumps(timed(sys.argv[1], float(sys.argv[2]), **json.loads(sys.argv[3]) if sys.argv[3:] else {}))
    )
