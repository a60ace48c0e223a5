"""Pretrained weights, and the builders that load them."""

from __future__ import annotations

import enum
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow import hub, nn
from eagerflow.hub._download import fetch
from eagerflow.vision.models import _categories
from eagerflow.vision.transforms._presets import IMAGENET_MEAN, IMAGENET_STD, ImageClassification

Layer = Callable[..., nn.Module]
BUILDERS: dict[str, tuple[Callable[..., Any], type[WeightsEnum]]] = {}
_HOME = "https://download.pytorch.org/models/"
# Names that the official files still have from older layouts.
_RENAMED = {
    r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2.",
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
}


class Weights(NamedTuple):
    """An official file, whose name ends with the start of its SHA-256, and what it expects of an image.

    `options` are the model's arguments that go with it. Without a `label` it is the next IMAGENET1K_Vn.
    """

    stem: str
    resize_size: int = 256
    crop_size: int = 224
    interpolation: str = "bilinear"
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    label: str | None = None
    options: Mapping[str, Any] = MappingProxyType({})
    categories: Sequence[str] = _categories.IMAGENET
    preset: Layer | None = None


def swag(tuned: str, size: int, probed: str, **options: Any) -> tuple[Weights, Weights]:
    """The two files of a weakly supervised model: tuned whole on large images, and with only a new head."""
    return (
        Weights(tuned, size, size, "bicubic", label="IMAGENET1K_SWAG_E2E_V1", options=options),
        Weights(probed, 224, 224, "bicubic", label="IMAGENET1K_SWAG_LINEAR_V1"),
    )


class WeightsEnum(enum.Enum):
    """torchvision's weights for one model."""

    @classmethod
    def verify(cls, obj: Any) -> Any:
        """A member, given itself or its name; or None."""
        found = cls[obj.removeprefix(f"{cls.__name__}.")] if isinstance(obj, str) else obj
        if found is not None and not isinstance(found, cls):
            raise TypeError(f"expected one of {cls.__name__}'s {list(cls.__members__)}, got {obj!r}")
        return found

    @property
    def url(self) -> str:
        return f"{_HOME}{self.value.stem}.pth"

    @property
    def transforms(self) -> Layer:
        """Makes the module that does to an image what these weights expect."""
        facts = ("resize_size", "crop_size", "interpolation", "mean", "std")
        return self.value.preset or partial(
            ImageClassification, **{name: getattr(self.value, name) for name in facts}
        )

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The names of the `categories`, and `num_params`."""
        build = next(build for build, official in BUILDERS.values() if official is type(self))
        with ef.device("meta"):
            count = sum(each.numel() for each in build._ef_make(**self.value.options).parameters())  # type: ignore[attr-defined]
        return {"categories": list(self.value.categories), "num_params": count}

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> Mapping[str, Any]:
        """The weights, downloaded once into the folder that PyTorch uses too, and checked every time."""
        path = Path(hub.get_dir(), "checkpoints", f"{self.value.stem}.pth")
        fetch([self.url], path, "sha256", self.value.stem.rpartition("-")[2] if check_hash else "", progress)
        return ef.load(path)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return getattr, (type(self), self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


def _state_of(weights: Any, official: type[WeightsEnum], progress: bool) -> Mapping[str, Any]:
    if isinstance(weights, official):
        return weights.get_state_dict(progress)
    if isinstance(weights, (str, os.PathLike)) and os.path.isfile(weights):
        weights = ef.load(weights)
    if not isinstance(weights, Mapping):
        error = ValueError if isinstance(weights, (str, os.PathLike)) else TypeError
        raise error(
            f"weights should be a state_dict, the path of one, or one of {official.__name__}'s "
            f"{list(official.__members__)}, got {weights!r}"
        )
    return weights


def _current_name(key: str) -> str:
    for old, new in _RENAMED.items():
        key = re.sub(old, new, key)
    return key


def _load(model: nn.Module, state: Mapping[str, Any]) -> None:
    """A side classifier that the model was built without is left out."""
    kept = (key for key in state if getattr(model, key.partition(".")[0], model) is not None)
    model.load_state_dict({_current_name(key): state[key] for key in kept})


def family_member(name: str, make: Callable[..., Any], *files: Weights) -> tuple[Callable[..., Any], Any]:
    """The builder and the weights enum of the model `name`.

    The default is the last of `files` that has no label, or else the first.
    """
    module = getattr(make, "func", make).__module__
    members = {file.label or f"IMAGENET1K_V{version}": file for version, file in enumerate(files, 1)}
    members["DEFAULT"] = next((file for file in reversed(files) if file.label is None), files[0])
    official: Any = WeightsEnum(f"{name}_Weights", members, module=module)  # type: ignore[call-arg]

    def build(*, weights: Any = None, progress: bool = True, pretrained: bool = False, **kwargs: Any) -> Any:
        if weights is None and pretrained:
            weights = next(iter(official))
        if isinstance(weights, str):
            weights = official.__members__.get(weights.removeprefix(f"{official.__name__}."), weights)
        if isinstance(weights, official):
            classes = len(weights.value.categories)
            if kwargs.get("num_classes") not in (None, classes):
                raise ValueError(f"{weights} has {classes} classes; load it, then replace the last layer")
            kwargs = {**weights.value.options, **kwargs}
        model = make(**kwargs)
        if weights is not None:
            _load(model, _state_of(weights, official, progress))
        return model

    build.__name__ = build.__qualname__ = name.lower()
    build.__module__, build._ef_make = module, make  # type: ignore[attr-defined]
    build.__doc__ = f"{name}. `weights` is a state_dict, its path, or a member of {name}_Weights or its name."
    BUILDERS[name.lower()] = build, official
    return build, official


def _entry(name: str) -> tuple[Callable[..., Any], type[WeightsEnum]]:
    if name.lower() not in BUILDERS:
        raise ValueError(f"eagerflow lacks the model {name!r}; it has {', '.join(list_models())}")
    return BUILDERS[name.lower()]


def list_models(
    module: ModuleType | None = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """The names that `get_model` knows: those of one package, that fit a wildcard and fit no other."""

    def fits(name: str, patterns: Iterable[str] | str) -> bool:
        return any(
            fnmatch.fnmatch(name, each) for each in ([patterns] if isinstance(patterns, str) else patterns)
        )

    homes = {name: build.__module__.rpartition(".")[0] for name, (build, _) in BUILDERS.items()}
    names = [name for name, home in homes.items() if module is None or home == module.__name__]
    return sorted(name for name in names if fits(name, include or "*") and not fits(name, exclude or ()))


def get_model_builder(name: str) -> Callable[..., nn.Module]:
    """The function that builds a model, by its name."""
    return _entry(name)[0]


def get_model(name: str, **config: Any) -> nn.Module:
    """Build a model by name."""
    return _entry(name)[0](**config)


def get_model_weights(name: str | Callable[..., nn.Module]) -> type[WeightsEnum]:
    """A model's weights enum, by the model's name or builder."""
    return _entry(name if isinstance(name, str) else name.__name__)[1]


def get_weight(name: str) -> WeightsEnum:
    """Weights by their whole name, such as "ResNet50_Weights.IMAGENET1K_V1"."""
    family, _, member = name.partition(".")
    members = _entry(family.removesuffix("_Weights"))[1].__members__
    if member not in members:
        raise ValueError(f"get_weight: expected {family}. and one of {list(members)}, got {name!r}")
    return members[member]
