"""One rank of a data-parallel measurement, on a core of its own. Rank 0 prints the JSON.

Every rank has a whole batch of the workload, so two ranks do twice the work of one in a step.
"""

import importlib
import json
import os
import statistics
import sys
from types import ModuleType
from typing import Any

from measure import CHECKED_STEPS, load_common_weights, make_job, make_step
from timing import LEAST_STEPS, repeat


def measure_rank(T: ModuleType, workload: str, seconds: float) -> dict[str, Any]:
    dist = T.distributed
    rank, ranks = dist.get_rank(), dist.get_world_size()
    job = make_job(T, workload)
    load_common_weights(T, job.model)
    # Other labels on each rank, so that the losses agree only if the gradients are averaged.
    job.batch = (job.batch[0], job.batch[1].roll(rank, 0))
    dropouts = {each: each.p for each in job.model.modules() if isinstance(each, T.nn.Dropout)}
    if ranks > 1:
        job.model = T.nn.parallel.DistributedDataParallel(job.model)
    step = make_step(T, job)
    for each in dropouts:
        each.p = 0.0
    losses = [step().item() for _ in range(CHECKED_STEPS)]
    for each, p in dropouts.items():
        each.p = p
    count = T.tensor(max(int(seconds / statistics.median(repeat(step, 0, LEAST_STEPS))), LEAST_STEPS))
    dist.broadcast(count, 0)  # the ranks must take equally many steps
    return {"losses": losses, "step_ms": 1e3 * statistics.median(repeat(step, 0, count.item()))}


def main() -> None:
    library, workload, seconds = sys.argv[1:]
    rank = int(os.environ.get("RANK") or os.environ["PMI_RANK"])
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    T = importlib.import_module(library)
    T.distributed.init_process_group("gloo")
    result = measure_rank(T, workload, float(seconds))
    T.distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
