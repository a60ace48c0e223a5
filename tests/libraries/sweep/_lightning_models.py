"""Lightning's side of the cases. As a program, it trains on two ranks: HOW FOLDER."""

import sys

import lightning as L
import torch
import torchmetrics
from torch.nn import functional as F
from torch.utils.data import DataLoader

from tests.libraries.sweep._training import classifier, table, weights


class Classifier(L.LightningModule):
    def __init__(self, lr=0.05, manual=False):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.accuracy = classifier(), torchmetrics.Accuracy("multiclass", num_classes=3)
        self.automatic_optimization, self.example_input_array = not manual, torch.ones(2, 4)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True, prog_bar=True)
        if not self.automatic_optimization:
            self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.optimizers().step()
        return loss

    def validation_step(self, batch):
        self.accuracy(scores := self(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)
        self.log("val_loss", F.cross_entropy(scores, batch[1]), sync_dist=True)
        self.log("gathered", self.all_gather(scores).float().mean(), sync_dist=True)

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def train_dataloader(self):
        data, world = table(), self.trainer.world_size
        sampler = torch.utils.data.DistributedSampler(data, shuffle=False) if world > 1 else None
        return DataLoader(data, batch_size=8, sampler=sampler)

    val_dataloader = test_dataloader = predict_dataloader = train_dataloader


def trainer(folder, **options):
    quiet = {"max_epochs": 2, "enable_progress_bar": False, "logger": False, "log_every_n_steps": 1}
    return L.Trainer(accelerator="cpu", default_root_dir=folder, **quiet | options)


def with_fabric(fabric):
    with fabric.init_module():
        model = classifier()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    for step, (x, y) in enumerate(fabric.setup_dataloaders(DataLoader(table(), 4))):
        with fabric.no_backward_sync(model, enabled=step % 2 == 0):
            fabric.backward(loss := F.cross_entropy(model(x), y))
        if step % 2:
            fabric.clip_gradients(model, optimizer, max_norm=0.5)
            optimizer.step()
            optimizer.zero_grad()
    gathered = fabric.all_gather(loss.detach()), fabric.all_reduce(loss.detach()), fabric.broadcast("first")
    return model, optimizer, gathered


def on_two_ranks(how, folder):
    if how == "fabric":
        fabric = L.Fabric(accelerator="cpu", devices=2)
        fabric.launch()
        model, _, gathered = with_fabric(fabric)
        fabric.save(f"{folder}/result.pt", {"weights": dict(model.named_parameters()), "gathered": gathered})
        return
    options = {} if how in ("default", "manual") else {"strategy": how}
    model, runner = Classifier(manual=how == "manual"), trainer(folder, devices=2, **options)
    runner.fit(model)
    metrics = runner.validate(model, verbose=False)
    if runner.is_global_zero:
        trained = {name: each for name, each in weights(model).items() if "running" not in name}
        torch.save(
            {"weights": trained, "ranks": runner.world_size, "keys": sorted(metrics[0])},
            f"{folder}/result.pt",
        )


if __name__ == "__main__":
    on_two_ranks(*sys.argv[1:])
