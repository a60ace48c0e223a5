"""Storing a model's weights in 8 or 4 bits, loading them, and going back."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from eagerflow._core.memory.pool import empty_cache
from eagerflow._core.values.dtype import HALVES, bfloat16, float32, uint8
from eagerflow._core.values.tensor import Tensor
from eagerflow._geometry.weight_formats import FORMATS, GROUP, format_of, group_count
from eagerflow._ops.nn.grouped import grouped_encode
from eagerflow.nn import Embedding, Module, Parameter
from eagerflow.quantization._grouped import (
    SCALES,
    Grouped,
    as_rows,
    can_group,
    is_transposed,
    make_float,
    make_grouped,
)
from eagerflow.quantization._guides import Inputs, watch, watch_made_up_text

_Model = TypeVar("_Model", bound=Module)
_Tie = dict[str, Module]  # the layers that hold one weight, by each path to it


def _require_module(name: str, model: Module) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{name}: expected a Module, got {type(model).__name__}")


def _ties(model: Module) -> list[_Tie]:
    """The weights that can be grouped in all the layers that hold them."""
    holders: dict[Tensor, _Tie] = defaultdict(dict)
    for path, weight in model.named_parameters(remove_duplicate=False):
        holders[weight][path] = model.get_submodule(path.rpartition(".")[0])
    return [
        tie
        for tie in holders.values()
        if all(path.rpartition(".")[2] == "weight" and can_group(layer) for path, layer in tie.items())
        and len({is_transposed(type(layer)) for layer in tie.values()}) == 1
    ]


def _weight_of(name: str, tie: _Tie) -> Tensor:
    path, layer = next(iter(tie.items()))
    weight = as_rows(layer)
    if weight.is_meta or (weight.dtype is not float32 and weight.dtype not in HALVES):
        raise RuntimeError(
            f"{name}: expected weights with values in float32, bfloat16 or float16; {path} is {weight.dtype} "
            f"on {weight.device}; "
            + ("build the model on a real device" if weight.is_meta else "call .float()")
        )
    return weight


def _skipped(model: Module, skip: Collection[type | str]) -> set[Module]:
    if isinstance(skip, str | type):
        raise TypeError(f"quantize_weights: skip must be a collection, such as [{skip!r}]")
    roots = []
    for wanted in skip:
        if isinstance(wanted, type):
            roots += [each for each in model.modules() if isinstance(each, wanted)]
            continue
        named = model.named_modules(remove_duplicate=False)
        if not (found := [each for path, each in named if f".{path}".endswith(f".{wanted}")]):
            raise ValueError(
                f"quantize_weights: skip expects classes or modules' names; no module is {wanted!r}"
            )
        roots += found
    return {each for root in roots for each in root.modules()}


def _heads(model: Module) -> list[Any]:
    """The layers that give a score for each word, as transformers' models name them."""
    return [
        each.get_output_embeddings()
        for each in model.modules()
        if hasattr(type(each), "get_output_embeddings")
    ]


def _borrowed_bytes(tensors: Iterable[Tensor]) -> int:
    """Of those that lie in another's buffer, such as a mapped file."""
    total = 0
    for tensor in set(tensors):
        storage = tensor._ef_memory.storage
        owner: Any = storage.contents[0]
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, memoryview) or (storage.ties is not None and storage.ties.foreign):
            total += 0 if tensor.is_shared() else tensor.nbytes
    return total


def _install(stored: list[tuple[_Tie, Tensor, Tensor, int]]) -> None:
    for tie, codes, scales, bits in stored:
        for layer in set(tie.values()):
            make_grouped(layer, codes, scales, bits)


def _release(model: Module, mapped: int) -> None:
    """Any one tensor of a mapped file would keep the `mapped` bytes of float weights resident."""
    rest = [each for each in (*model.parameters(), *model.buffers()) if _borrowed_bytes([each])]
    if _borrowed_bytes(rest) < mapped:
        for tensor in rest:
            tensor.data = tensor.detach().clone()
    empty_cache()


def quantize_weights(
    model: _Model,
    bits: int = 8,
    *,
    embedding_bits: int = 8,
    skip: Collection[type | str] = (),
    batches: Iterable[Any] | None = None,
) -> _Model:
    """Store the weights of linear layers in 8 or 4 `bits`, in place, and return the model.

    Embeddings and a language model's head get `embedding_bits`. `skip` has classes, and names or their last
    parts, of modules that stay as they are. `batches` are typical inputs, which show where errors matter:
    each a tensor, or a tuple or dict of arguments. If this raises, the model is unchanged.
    """
    _require_module("quantize_weights", model)
    for each in (bits, embedding_bits):
        format_of("quantize_weights", each)
    if isinstance(batches, Mapping) or hasattr(batches, "shape"):
        raise TypeError("quantize_weights: expected an iterable of batches; pass batches=[batch]")
    skipped, heads = _skipped(model, skip), _heads(model)
    ties = [
        tie
        for tie in _ties(model)
        if all(layer not in skipped and min(layer.weight.shape) >= GROUP for layer in tie.values())
    ]
    if not ties:
        warnings.warn(
            "quantize_weights: the model has no float layer left that can be quantized", stacklevel=2
        )
    inputs = [Inputs(_weight_of("quantize_weights", tie).shape[1]) for tie in ties]
    watchers = {layer: seen for tie, seen in zip(ties, inputs) for layer in tie.values()}
    if batches is not None:
        watch(model, batches, watchers)
    elif ties:
        watch_made_up_text(model, watchers)
    stored = []
    for tie, seen in zip(ties, inputs):
        has_words = any(isinstance(layer, Embedding) or layer in heads for layer in tie.values())
        own_bits = embedding_bits if has_words else bits
        stored.append((tie, *_encoded(tie, seen, own_bits), own_bits))
    mapped = _borrowed_bytes(layer.weight for layer in watchers)
    _install(stored)
    _release(model, mapped)
    return model


def _encoded(tie: _Tie, seen: Inputs, bits: int) -> tuple[Tensor, Tensor]:
    weight = _weight_of("quantize_weights", tie)
    codes, scales = grouped_encode(weight, seen.guide(weight), bits)
    if scales.isnan().any():
        raise ValueError(
            f"quantize_weights: expected finite weights, but {next(iter(tie))} holds NaN, infinity or a "
            "magnitude above 2 ** 126; the model is unchanged"
        )
    return codes, scales


def load_quantized(model: _Model, state_dict: Mapping[str, Any]) -> _Model:
    """Load the `state_dict` of a quantized model into a float one of its class, in place, and return that.

    Of tied tensors, one is enough. If this raises, the model is unchanged.
    """
    _require_module("load_quantized", model)
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"load_quantized: expected a dict of tensors, got {type(state_dict).__name__}; use load(path)"
        )
    bits_by_size = {each.group_bytes: bits for bits, each in FORMATS.items()}
    stored = []
    for tie in _ties(model):
        saved = [state_dict.get(path) for path in tie if path.removesuffix("weight") + SCALES in state_dict]
        if (
            saved
            and isinstance(saved[0], Tensor)
            and saved[0].ndim == 3
            and saved[0].shape[2] in bits_by_size
        ):
            size, weight = saved[0].shape[2], _weight_of("load_quantized", tie)
            rows, groups = weight.shape[0], group_count(weight.shape[1])
            codes = weight.new_empty(rows, groups * size, dtype=uint8)
            stored.append((tie, codes, weight.new_empty(rows, groups, dtype=bfloat16), bits_by_size[size]))
            del weight
    floats: dict[Any, Parameter] = {layer: layer.weight for tie, *_ in stored for layer in tie.values()}
    _install(stored)
    try:
        model.load_state_dict(_with_all_ties(model, state_dict))
    except BaseException:
        for layer in floats:
            make_float(layer, floats[layer])
        raise
    mapped = _borrowed_bytes(floats.values())
    floats.clear()
    _release(model, mapped)
    return model


def _with_all_ties(model: Module, state_dict: Mapping[str, Any]) -> dict[str, Any]:
    own = dict(model.named_parameters(remove_duplicate=False)) | dict(
        model.named_buffers(remove_duplicate=False)
    )
    given = {own[key]: state_dict[key] for key in own if key in state_dict}
    filled = OrderedDict({key: given[own[key]] for key in model.state_dict() if own.get(key) in given})
    filled.update(state_dict)
    vars(filled).update(_metadata=getattr(state_dict, "_metadata", {}))
    return filled


def dequantize_weights(model: _Model) -> _Model:
    """Give each quantized layer its rounded weight as a frozen float parameter, in place."""
    _require_module("dequantize_weights", model)
    layers = {each: each._ef_stored() for each in model.modules() if isinstance(each, Grouped)}
    distinct = {stored.key: stored for stored in layers.values()}
    weights = {key: Parameter(stored.decoded().contiguous(), False) for key, stored in distinct.items()}
    for layer, stored in layers.items():
        make_float(layer, weights[stored.key])
    return model
