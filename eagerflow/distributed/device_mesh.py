"""Ranks laid out as an array, with a process group along each of its dimensions."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerflow._core.values.dtype import int32
from eagerflow._core.values.tensor import Tensor
from eagerflow._ops.create.from_data import tensor
from eagerflow.distributed import _group
from eagerflow.distributed._group import ProcessGroup

__all__ = ["DeviceMesh", "init_device_mesh"]


class DeviceMesh:
    """Every rank makes it, with the same `mesh` of ranks. It starts the default group if there is none."""

    def __init__(self, device_type: str, mesh: Any, *, mesh_dim_names: Sequence[str] | None = None) -> None:
        self._ranks = ranks = np.array(mesh.tolist() if isinstance(mesh, Tensor) else mesh, np.int64, ndmin=1)
        self.device_type, self.mesh_dim_names = device_type, tuple(mesh_dim_names or ()) or None
        if (names := self.mesh_dim_names) and not len(set(names)) == len(names) == ranks.ndim:
            raise RuntimeError(f"DeviceMesh: expected {ranks.ndim} distinct mesh_dim_names, got {names}")
        if not _group.is_initialized():
            _group.init_process_group()
        world = _group.default_group()
        if len(set(ranks.flat).intersection(range(world.size()))) != ranks.size:
            raise RuntimeError(
                f"DeviceMesh: expected distinct ranks below {world.size()}, got {ranks.tolist()}"
            )
        self._groups = []
        for dim, size in enumerate(ranks.shape):
            lines = np.moveaxis(ranks, dim, -1).reshape(-1, size).tolist()
            made = [_group.new_group(line) for line in lines]
            self._groups += [each for each in made if isinstance(each, ProcessGroup)]

    @property
    def mesh(self) -> Tensor:
        return tensor(self._ranks, dtype=int32)

    @property
    def ndim(self) -> int:
        return self._ranks.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ranks.shape

    def size(self, mesh_dim: int | None = None) -> int:
        """The number of ranks, in all or along a dimension."""
        return self._ranks.size if mesh_dim is None else self.shape[mesh_dim]

    def _dim(self, mesh_dim: int | str | None) -> int:
        if mesh_dim is None and self.ndim > 1:
            raise RuntimeError(f"DeviceMesh: it has {self.ndim} dimensions, so name one as mesh_dim")
        if not isinstance(mesh_dim, str):
            return mesh_dim or 0
        if mesh_dim not in (names := self.mesh_dim_names or ()):
            raise KeyError(f"DeviceMesh: expected one of the dimensions {names}, got {mesh_dim!r}")
        return names.index(mesh_dim)

    def get_all_groups(self) -> list[ProcessGroup]:
        """This rank's group along each dimension."""
        if not self._groups:
            raise RuntimeError("DeviceMesh: this rank is not in the mesh")
        return self._groups.copy()

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        """This rank's group along a dimension."""
        return self.get_all_groups()[self._dim(mesh_dim)]

    def get_rank(self) -> int:
        """This process's rank in the default group."""
        return _group.get_rank()

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        """This process's rank in `get_group(mesh_dim)`."""
        return self.get_group(mesh_dim).rank()

    def get_coordinate(self) -> tuple[int, ...] | None:
        """Where this rank is in the mesh, if it is."""
        return next(map(tuple, np.argwhere(self._ranks == self.get_rank()).tolist()), None)

    def __getitem__(self, names: str | tuple[str, ...]) -> DeviceMesh:
        """The mesh through this rank that has only these dimensions."""
        part, groups = copy.copy(self), self.get_all_groups()
        part.mesh_dim_names = (names,) if isinstance(names, str) else names
        dims = [self._dim(each) for each in part.mesh_dim_names]
        others = tuple(at for dim, at in enumerate(self.get_coordinate() or ()) if dim not in dims)
        part._ranks = np.moveaxis(self._ranks, dims, range(-len(dims), 0))[others]
        part._groups = [groups[dim] for dim in dims]
        return part

    def __repr__(self) -> str:
        return (
            f"DeviceMesh({self.device_type!r}, {self._ranks.tolist()}, mesh_dim_names={self.mesh_dim_names})"
        )


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """The mesh of the ranks from 0 on, in this shape."""
    ranks = np.arange(math.prod(mesh_shape)).reshape(mesh_shape)
    return DeviceMesh(device_type, ranks, mesh_dim_names=mesh_dim_names)
