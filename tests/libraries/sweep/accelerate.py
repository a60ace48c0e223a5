"""accelerate: training loops, big models and launchers; and transformers' Trainer, which is built on it."""

import os
import sys

from tests.libraries.sweep import case, noise, on_pytorch
from tests.libraries.sweep._training import classifier, own_folder, run_program, tiny_llama, tokens, weights


def _fresh():
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def _loop(**options):
    from tests.libraries.sweep._accelerate_loop import epoch, prepared

    _fresh()
    return epoch, prepared(**options)


@case(over=[1, 3])
def accumulate(steps):
    epoch, parts = _loop(gradient_accumulation_steps=steps)
    return epoch(*parts)


@case(tolerance=0.05)
def bfloat16():
    epoch, parts = _loop(mixed_precision="bf16")
    return epoch(*parts)[0]["3.weight"], parts[1](noise(2, 4))


@case
def state_is_restored():
    import torch

    epoch, parts = _loop()
    accelerator, folder = parts[0], own_folder()
    epoch(*parts)
    accelerator.save_state(folder)
    drawn, first = torch.rand(3), {name: each.clone() for name, each in epoch(*parts)[0].items()}
    accelerator.load_state(folder)
    accelerator.save_model(parts[1], folder / "shards", max_shard_size=100)
    rest = list(accelerator.skip_first_batches(parts[4], 6))
    return torch.equal(drawn, torch.rand(3)), first, epoch(*parts)[0], rest


@case
def loads_pytorchs_state():
    epoch, parts = _loop()
    if on_pytorch():
        epoch(*parts)
        parts[0].save_state("state")
    parts[0].load_state("state")
    return epoch(*parts)


@case
def profile_and_track():
    from accelerate.utils import ProfileKwargs

    folder = own_folder()
    epoch, parts = _loop(log_with="tensorboard", project_dir=folder)
    parts[0].init_trackers("run", {"lr": 0.1})
    parts[0].log({"loss": 1.0, "text": "a", "both": {"a": 1, "b": 2}}, step=1)
    options = {"activities": ["cpu"], "with_flops": True, "profile_memory": True, "output_trace_dir": folder}
    with parts[0].profile(ProfileKwargs(**options)) as profiler:
        epoch(*parts)
    parts[0].end_training()
    table = profiler.key_averages().table(sort_by="self_cpu_memory_usage", row_limit=3)
    return "Name" in table, sorted(path.name for path in folder.iterdir())


@case(over=["dispatch", "cpu_offload", "disk_offload", "layerwise_casting"])
def big_model(how):
    import accelerate
    import torch
    from accelerate.big_modeling import attach_layerwise_casting_hooks
    from accelerate.hooks import remove_hook_from_module
    from accelerate.utils import compute_module_sizes, find_tied_parameters

    _fresh()
    folder, model = own_folder(), tiny_llama(tie_word_embeddings=True).eval()
    if how == "dispatch":
        torch.save(model.state_dict(), folder / "all.bin")
        with accelerate.init_empty_weights():
            model = type(model)(model.config)
        model.tie_weights()
        options = {"max_memory": {"cpu": 26_000}, "no_split_module_classes": ["LlamaDecoderLayer"]}
        model = accelerate.load_checkpoint_and_dispatch(
            model, str(folder / "all.bin"), "auto", offload_folder=folder / "off", **options
        )
    elif how == "layerwise_casting":
        attach_layerwise_casting_hooks(model, torch.float8_e4m3fn, torch.float32, ("norm", "embed", "head"))
    else:
        getattr(accelerate, how)(model, *[folder] * (how == "disk_offload"), execution_device="cpu")
    places = [each.device.type for each in model.parameters()]
    found = model(tokens(2)).logits, places, dict(compute_module_sizes(model)), find_tied_parameters(model)
    remove_hook_from_module(model, recurse=True)
    return found


@case(over=["auto", "cpu", "by_name"])
def from_pretrained(how):
    from transformers import AutoModelForCausalLM

    folder = own_folder()
    tiny_llama().save_pretrained(folder / "model", max_shard_size="8KB")
    names = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "disk"}
    options = {"max_memory": {"cpu": 24_000}} if how == "auto" else {}
    model = AutoModelForCausalLM.from_pretrained(
        folder / "model",
        device_map=names if how == "by_name" else how,
        offload_folder=folder / "off",
        **options,
    )
    places = [each.device.type for each in model.parameters()]
    model.save_pretrained(folder / "again")
    again = AutoModelForCausalLM.from_pretrained(folder / "again")
    return places, model(tokens(2)).logits, model.generate(tokens(1), max_new_tokens=4), weights(again)


@case
def small_tools():
    import accelerate
    import torch
    from accelerate import utils

    _fresh()
    model, nest = classifier(), {"a": [noise(2, 3).half()], "b": (noise(2),)}
    utils.set_seed(3)
    utils.set_module_tensor_to_device(model, "0.weight", "meta")
    utils.set_module_tensor_to_device(model, "0.weight", "cpu", noise(8, 4), torch.float64)
    with accelerate.init_empty_weights(include_buffers=True):
        empty = torch.nn.BatchNorm1d(2)
    sizes = [
        utils.dtype_byte_size(each) for each in (torch.bool, torch.bfloat16, torch.float8_e5m2, torch.int64)
    ]
    moved = utils.convert_to_fp32(utils.send_to_device(nest, "cpu")), utils.concatenate([nest, nest])
    return weights(model), empty.running_mean.is_meta, sizes, moved, utils.release_memory(model)


@case(over=["launch", "torchrun", "debug_launcher", "notebook_launcher"])
def two_ranks(how):
    import torch

    program = "-m", "tests.libraries.sweep._accelerate_loop", (folder := own_folder())
    starts = {
        "launch": ("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", *program),
        "torchrun": ("-m", "torch.distributed.run", "--nproc-per-node=2", *program),
    }
    run_program(*starts.get(how, (*program, how)))
    return torch.load(folder / "result.pt")


TRAINING = {
    "plain": {},
    "accumulate": {"gradient_accumulation_steps": 2, "label_smoothing_factor": 0.1, "weight_decay": 0.1},
    "checkpointing": {"gradient_checkpointing": True, "lr_scheduler_type": "cosine", "warmup_steps": 2},
    "adafactor": {"optim": "adafactor"},
    "sgd": {"optim": "sgd", "dataloader_num_workers": 1, "skip_memory_metrics": False},
    "plateau": {"lr_scheduler_type": "reduce_lr_on_plateau", "load_best_model_at_end": True},
    "tensorboard": {
        "report_to": "tensorboard",
        "include_num_input_tokens_seen": True,
        "full_determinism": True,
    },
}


def _trainer(folder, shuffled=False, **options):
    import torch
    from transformers import Trainer, TrainingArguments

    _fresh()
    often = {"max_steps": 6, "save_steps": 3, "eval_steps": 3, "eval_strategy": "steps", "logging_steps": 1}
    fixed = {"per_device_train_batch_size": 2, "learning_rate": 0.01, "adam_epsilon": 1e-4, "use_cpu": True}
    arguments = TrainingArguments(folder, disable_tqdm=True, **often | fixed | options)
    rows = [{"input_ids": row, "labels": row} for row in tokens(8)]
    model = tiny_llama(attention_dropout=0.2 * shuffled)
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    if not shuffled:
        trainer._get_train_sampler = lambda *_: torch.utils.data.SequentialSampler(rows)
    return trainer


def _losses(trainer):
    return [each.get("loss", each.get("eval_loss", 0.0)) for each in trainer.state.log_history]


@case(over=TRAINING, tolerance=1e-3)
def trainer(name):
    import torch

    runner = _trainer(own_folder(), **TRAINING[name])
    runner.train()
    torch.use_deterministic_algorithms(False)
    return weights(runner.model), _losses(runner), runner.predict(runner.eval_dataset).predictions


@case(tolerance=0.02)
def trainer_in_bfloat16():
    runner = _trainer(own_folder(), bf16=True)
    runner.train()
    return _losses(runner)


@case
def trainer_resumes_exactly():
    """With shuffling and dropout, whose draws differ between the libraries."""
    whole, resumed = (
        _trainer(folder := own_folder(), shuffled=True),
        _trainer(folder / "again", shuffled=True),
    )
    whole.train()
    resumed.train(str(folder / "checkpoint-3"))
    assert all(
        map(type(whole.model.lm_head.weight).equal, whole.model.parameters(), resumed.model.parameters())
    )
    return resumed.state.global_step


def _resumed(writes):
    if writes:
        _trainer("first").train()
    elif on_pytorch():  # it cannot use the state of our generator
        os.remove("first/checkpoint-3/rng_state.pth")
    runner = _trainer(own_folder())
    runner.train("first/checkpoint-3")
    return weights(runner.model)


@case(tolerance=1e-3)
def trainer_resumes_pytorchs():
    return _resumed(on_pytorch())


@case(tolerance=1e-3, eagerflow_first=True)
def pytorchs_trainer_resumes_ours():
    return _resumed(not on_pytorch())


@case(tolerance=1e-3)
def trainer_on_two_ranks():
    import torch

    program = f"from {__name__} import _train_and_save; _train_and_save({str(folder := own_folder())!r})"
    run_program(
        "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python", sys.executable, "-c", program
    )
    return torch.load(folder / "result.pt")


def _train_and_save(folder):
    import torch

    _trainer(folder).train()
    runner = _trainer(folder)
    runner.train(f"{folder}/checkpoint-3")
    found = weights(runner.model), _losses(runner), runner.args.world_size
    if runner.is_world_process_zero():
        torch.save(found, f"{folder}/result.pt")
