"""A training loop on accelerate. As a program, it saves what a rank ends with: FOLDER."""

import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from tests.libraries.sweep._training import classifier, table


def prepared(**options):
    accelerator, model = Accelerator(cpu=True, **options), classifier()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    return accelerator, *accelerator.prepare(model, optimizer, scheduler, DataLoader(table(30), 4))


def epoch(accelerator, model, optimizer, scheduler, loader):
    labels = []
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        labels.append(accelerator.gather_for_metrics(y))
    trained = {name: each.detach() for name, each in accelerator.unwrap_model(model).named_parameters()}
    return trained, torch.cat(labels)


def on_a_rank(folder):
    from accelerate.utils import broadcast, gather_object

    accelerator, *rest = parts = prepared(gradient_accumulation_steps=2)
    epoch(*parts)
    accelerator.save_state(f"{folder}/state")
    accelerator.wait_for_everyone()
    accelerator.load_state(f"{folder}/state")
    own = torch.ones(accelerator.process_index + 1)
    shuffled = accelerator.prepare(DataLoader(range(12), 3, shuffle=True))
    found = [
        epoch(accelerator, *rest), accelerator.num_processes, gather_object([accelerator.process_index]),
        accelerator.gather(accelerator.pad_across_processes(own)), accelerator.reduce(own.sum(), "mean"),
        broadcast(own.sum(), 1), torch.cat([accelerator.gather(batch) for batch in shuffled]).sort().values,
    ]  # fmt: skip
    accelerator.save(found, f"{folder}/result.pt")
    accelerator.end_training()


if __name__ == "__main__":
    if sys.argv[2:]:
        import accelerate

        options = {"args": sys.argv[1:2], "num_processes": 2}
        getattr(accelerate, sys.argv[2])(on_a_rank, **options)
    else:
        on_a_rank(sys.argv[1])
