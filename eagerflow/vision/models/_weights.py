"""Pretrained weights, and the builders that load them."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import eagerflow as ef
from eagerflow import hub, nn
from eagerflow.hub._download import fetch
from eagerflow.vision import transforms as T
from eagerflow.vision._images import is_pil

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
    """An official file, whose name ends with the start of its SHA-256, and the resizing that it expects."""

    stem: str
    resize_size: int = 256


def _as_tensor(image: Any) -> ef.Tensor:
    return T.functional.to_tensor(image) if is_pil(image) else T.functional.convert_image_dtype(image)


class WeightsEnum(enum.Enum):
    """torchvision's ImageNet weights for one model."""

    @property
    def url(self) -> str:
        return f"{_HOME}{self.value.stem}.pth"

    def transforms(self) -> T.Compose:
        """What these weights expect to be done to an image."""
        normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        return T.Compose(
            [T.Resize(self.value.resize_size), T.CenterCrop(224), T.Lambda(_as_tensor), normalize]
        )

    def get_state_dict(self, progress: bool = True) -> Mapping[str, Any]:
        """The weights, downloaded once into the folder that PyTorch uses too, and checked every time."""
        path = Path(hub.get_dir(), "checkpoints", f"{self.value.stem}.pth")
        fetch([self.url], path, "sha256", self.value.stem.rpartition("-")[2], progress)
        return ef.load(path)


def _state_of(weights: Any, official: type[WeightsEnum], progress: bool) -> Mapping[str, Any]:
    if isinstance(weights, str):
        weights = official.__members__.get(weights.removeprefix(f"{official.__name__}."), weights)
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


def family_member(name: str, make: Callable[..., Any], *files: Weights) -> tuple[Callable[..., Any], Any]:
    """The builder and the weights enum of the model `name`. The last of `files` is the default."""
    module = getattr(make, "func", make).__module__
    members = {f"IMAGENET1K_V{version}": file for version, file in enumerate(files, 1)} | {
        "DEFAULT": files[-1]
    }
    official: Any = WeightsEnum(f"{name}_Weights", members, module=module)  # type: ignore[call-arg]

    def build(*, weights: Any = None, progress: bool = True, pretrained: bool = False, **kwargs: Any) -> Any:
        model = make(**kwargs)
        if weights is None and pretrained:
            weights = official.IMAGENET1K_V1
        if isinstance(weights, official) and kwargs.get("num_classes", 1000) != 1000:
            raise ValueError(f"{weights} has 1000 classes; load it, then replace the last layer")
        if weights is not None:
            state = {
                _current_name(key): value for key, value in _state_of(weights, official, progress).items()
            }
            model.load_state_dict(state)
        return model

    build.__name__ = build.__qualname__ = name.lower()
    build.__module__ = module
    build.__doc__ = f"{name}. `weights` is a state_dict, its path, or a member of {name}_Weights or its name."
    BUILDERS[name.lower()] = build, official
    return build, official


def _entry(name: str) -> tuple[Callable[..., Any], type[WeightsEnum]]:
    if name.lower() not in BUILDERS:
        raise ValueError(f"eagerflow lacks the model {name!r}; it has {', '.join(list_models())}")
    return BUILDERS[name.lower()]


def list_models() -> list[str]:
    """The names that `get_model` knows."""
    return sorted(BUILDERS)


def get_model(name: str, **config: Any) -> nn.Module:
    """Build a model by name."""
    return _entry(name)[0](**config)


def get_model_weights(name: str) -> type[WeightsEnum]:
    """A model's weights enum, by the model's name."""
    return _entry(name)[1]
