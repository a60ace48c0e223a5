"""lightning: the Trainer with its options and callbacks, Fabric, and two ranks."""

from tests.libraries.sweep import case, noise, on_pytorch
from tests.libraries.sweep._training import own_folder, run_program, weights

OPTIONS = {
    "plain": {"enable_progress_bar": True},
    "accumulate": {"accumulate_grad_batches": 3},
    "clip_norm": {"gradient_clip_val": 0.1},
    "clip_value": {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
    "double": {"precision": "64-true", "enable_model_summary": False},
    "deterministic": {"deterministic": "warn", "benchmark": False},
    "anomaly": {"detect_anomaly": True, "inference_mode": False},
    "overfit": {"overfit_batches": 2, "val_check_interval": 1},
    "barebones": {"barebones": True, "log_every_n_steps": None},
    "simple_profiler": {"profiler": "simple"},
}


def fitted(manual=False, **options):
    from tests.libraries.sweep._lightning_models import Classifier, trainer

    model, runner = Classifier(manual=manual), trainer(own_folder(), **options)
    runner.fit(model)
    return model, runner


@case(over=OPTIONS)
def fit(name):
    import torch

    model, runner = fitted(**OPTIONS[name])
    found = weights(model), dict(runner.callback_metrics), runner.test(model), runner.predict(model)
    torch.use_deterministic_algorithms(False)
    return found


@case(over=["bf16-mixed", "bf16-true", "16-true"], tolerance=0.06)
def precision(name):
    model, runner = fitted(precision=name, enable_model_summary=False)
    return model.net[3].weight, runner.callback_metrics["val_loss"]


@case
def profiler():
    from lightning.pytorch.profilers import PyTorchProfiler

    from tests.libraries.sweep._lightning_models import Classifier, trainer

    watching = PyTorchProfiler(folder := own_folder(), "report", sort_by_key="cpu_memory_usage", row_limit=-1)
    trainer(folder, profiler=watching, limit_val_batches=0).fit(Classifier())
    return "[pl][module]" in (folder / "fit-report.txt").read_text(), len(list(folder.glob("*.json"))) > 0


@case
def manual_optimization():
    return weights(fitted(manual=True)[0])


CALLBACKS = [
    "EarlyStopping", "ModelCheckpoint", "StochasticWeightAveraging", "GradientAccumulationScheduler",
    "ModelPruning", "ThroughputMonitor", "LearningRateMonitor", "DeviceStatsMonitor", "RichModelSummary",
    "Timer", "WeightAveraging", "EMAWeightAveraging",
]  # fmt: skip


def _callback(name):
    from lightning.pytorch import callbacks as C

    return {
        "EarlyStopping": lambda: C.EarlyStopping("val_loss", min_delta=0.2, patience=1),
        "ModelCheckpoint": lambda: C.ModelCheckpoint(monitor="val_loss", save_top_k=2, save_last=True),
        "StochasticWeightAveraging": lambda: C.StochasticWeightAveraging(0.01, 2, annealing_epochs=1),
        "GradientAccumulationScheduler": lambda: C.GradientAccumulationScheduler({1: 2}),
        "ModelPruning": lambda: C.ModelPruning("l1_unstructured", amount=0.2, parameter_names=["weight"]),
        "ThroughputMonitor": lambda: C.ThroughputMonitor(lambda batch: len(batch[0])),
        "LearningRateMonitor": lambda: C.LearningRateMonitor("step", log_momentum=True),
    }.get(name, getattr(C, name))()


@case(over=CALLBACKS)
def callback(name):
    model, runner = fitted(callbacks=[_callback(name)], max_epochs=4, logger=True)
    return weights(model), runner.current_epoch, runner.callback_metrics["val_loss"]


@case(over=["CSVLogger", "TensorBoardLogger"])
def logger(name):
    from pathlib import Path

    from lightning.pytorch import loggers

    _, runner = fitted(logger=getattr(loggers, name)(own_folder()))
    return dict(runner.logged_metrics), sorted(path.name[:12] for path in Path(runner.log_dir).iterdir())


def _resumed(writes):
    from tests.libraries.sweep._lightning_models import Classifier, trainer

    if writes:
        fitted()[1].save_checkpoint("half.ckpt")
    model = Classifier.load_from_checkpoint("half.ckpt")
    trainer(own_folder(), max_epochs=4).fit(model, ckpt_path="half.ckpt")
    return weights(model)


@case
def resumes_pytorchs_checkpoint():
    return _resumed(on_pytorch())


@case(eagerflow_first=True)
def pytorch_resumes_ours():
    return _resumed(not on_pytorch())


@case
def summary_and_tuner():
    import torch
    from lightning.fabric.utilities.throughput import measure_flops
    from lightning.pytorch.tuner import Tuner
    from lightning.pytorch.utilities import grad_norm
    from lightning.pytorch.utilities.model_summary import ModelSummary

    from tests.libraries.sweep._lightning_models import Classifier, trainer

    model = Classifier()
    summary = str(ModelSummary(model, max_depth=-1))
    search = Tuner(trainer(own_folder())).lr_find(model, num_training=20, max_lr=0.1)
    model(noise(3, 4)).square().sum().backward()
    with torch.device("meta"):
        shapes, x = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 2)), torch.ones(5, 4)
    flops = measure_flops(shapes, lambda: shapes(x), lambda y: y.sum())
    return summary, search.results["loss"], sorted(grad_norm(model, 2)), flops


@case(over=["32-true", "64-true", "bf16-mixed"], tolerance=0.02)
def fabric(name):
    import lightning as L
    import torch

    from tests.libraries.sweep._lightning_models import with_fabric

    runner, path = L.Fabric(accelerator="cpu", precision=name), own_folder() / "state.pt"
    L.seed_everything(1, workers=True)
    model, optimizer, gathered = with_fabric(runner)
    runner.save(path, {"model": model, "optimizer": optimizer, "step": 8})
    with runner.init_module(empty_init=True):
        torch.nn.Linear(2, 2)
    return runner.load(path, {"model": model, "optimizer": optimizer}), weights(model), gathered


@case(over=["default", "manual", "ddp_spawn", "ddp_fork", "ddp_find_unused_parameters_true", "fabric"])
def two_ranks(how):
    import torch

    run_program("-m", "tests.libraries.sweep._lightning_models", how, folder := own_folder())
    return torch.load(folder / "result.pt")
