"""Prints the launches and waits of a training step of each tiny model that is named, on the stub."""

import json
import sys

import eagerflow.compat
from tests.cuda import stub
from tests.libraries.sweep._tiny import configuration, inputs, model_class, tokens


def step_of(model_type):
    import torch

    config = configuration(model_type)
    model = model_class(config)(config).cuda().train()
    given = inputs(model)
    text = given.get("decoder_input_ids", given.get("input_ids"))
    given["labels"] = tokens(2) % 2 if text is None else text
    given, optimizer = (
        {name: each.cuda() for name, each in given.items()},
        torch.optim.AdamW(model.parameters()),
    )

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**given).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


if __name__ == "__main__":
    eagerflow.compat.install()
    with stub.installed():
        print(json.dumps({name: stub.cost(step_of(name)) for name in sys.argv[1:]}))
