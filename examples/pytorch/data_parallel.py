"""Train a digit classifier on several ranks: eagerflow run --nproc 2 examples/pytorch/data_parallel.py"""

from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS, WHOLE_BATCH, HELD_OUT = 5, 64, 300


def main():
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)

    table = np.loadtxt(Path(__file__).parents[1] / "data" / "digits.csv.gz", delimiter=",", dtype=np.float32)
    table = torch.from_numpy(table)[torch.randperm(len(table))]
    images, labels = table[:, :-1] / 16, table[:, -1].long()
    training = TensorDataset(images[HELD_OUT:], labels[HELD_OUT:])
    sampler = DistributedSampler(training)
    loader = DataLoader(training, batch_size=max(WHOLE_BATCH // ranks, 1), sampler=sampler)

    model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    with torch.no_grad():  # each rank scores its share of the held-out digits
        share = slice(rank, HELD_OUT, ranks)
        correct = (model(images[share]).argmax(1) == labels[share]).sum()
    dist.all_reduce(correct)
    if rank == 0:
        print(f"{ranks} ranks, held-out accuracy {correct.item() / HELD_OUT:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
