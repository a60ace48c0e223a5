"""Starting the ranks of one machine on a function, as accelerate's `notebook_launcher` does."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eagerflow.distributed._agent import ChildFailedError
from eagerflow.distributed._spawn import ProcessException, start_processes


@dataclass
class LaunchConfig:
    """Ranks of one machine meet where their launcher says, so the `rdzv` fields choose nothing."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int
    run_id: str = ""
    rdzv_endpoint: str = ""
    rdzv_backend: str = "static"
    rdzv_configs: dict[str, Any] = field(default_factory=dict)
    max_restarts: int = 3
    monitor_interval: float = 0.1
    start_method: str = "spawn"
    log_line_prefix_template: str | None = None


def _call(
    index: int, function: Callable[..., Any], args: Any, variables: dict[str, str], folder: str
) -> None:
    os.environ.update(variables)
    Path(folder, str(index)).write_bytes(pickle.dumps(function(*args)))


@dataclass
class elastic_launch:
    """Calling it calls `entrypoint` on every rank, and gives each rank's result."""

    config: LaunchConfig
    entrypoint: Callable[..., Any]

    def __call__(self, *args: Any) -> dict[int, Any]:
        config = self.config
        if config.max_nodes != 1 or config.log_line_prefix_template or not callable(self.entrypoint):
            raise NotImplementedError("elastic_launch: expected a function, one machine and no log prefix")
        count, failure = config.nproc_per_node, None
        for attempt in range(max(config.max_restarts, 0) + 1):
            variables = {"TORCHELASTIC_RUN_ID": config.run_id, "TORCHELASTIC_RESTART_COUNT": str(attempt)}
            variables["WORLD_SIZE"] = str(count)
            with tempfile.TemporaryDirectory(prefix="eagerflow-ranks-") as folder:
                call = self.entrypoint, args, variables, folder
                try:
                    start_processes(_call, call, count, start_method=config.start_method)
                except ProcessException as error:
                    failure = error
                    continue
                return {rank: pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)}
        assert failure is not None
        failures = {failure.error_index: getattr(failure, "exit_code", 1)}
        raise ChildFailedError(getattr(self.entrypoint, "__name__", "the function"), failures) from failure
