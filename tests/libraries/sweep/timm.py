"""timm: a model of each family, pretrained weights, data, optimizers and schedulers."""

from unittest import mock

import numpy as np

from tests.libraries.sweep import case, noise, on_pytorch, same_weights

SMALLEST = """
beit_base_patch16_224 eca_botnext26ts_256 test_byobnet cait_xxs24_224 coat_tiny convit_tiny convmixer_768_32
test_convnext cpubone_nano crossvit_tiny_240 csatv2 cs3darknet_focus_s cspnext_tiny davit_tiny
deepseek_vit_412m deit_tiny_patch16_224 densenet121 dla46x_c dpn48b edgenext_xx_small efficientformer_l1
efficientformerv2_s0 test_efficientnet efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m
vit_tiny_patch16_dinov3_qkvb fasternet_t0 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny gemma4_vit_167m
ghostnet_050 hardcorenas_b hgnetv2_b0 hiera_tiny_224 sam2_hiera_tiny hrnet_w18_small iformer_t
inception_next_atto inception_resnet_v2 inception_v3 inception_v4 lcnetv2_small levit_128s lowformer_b0
test_mambaout maxvit_pico_rw_256 poolformer_s12 gmlp_ti16_224 mobilenetv3_small_050 mobilenetv5_base
mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_parfac_gap nasnetalarge nest_tiny nextvit_small test_nfnet
pit_ti_224 pnasnet5large pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnetx_002 repghostnet_050 repvit_m0_9
res2next50 resnest14d test_resnet resnetv2_18 rexnet_100 selecsls42 legacy_seresnet18 sequencer2d_s shvit_s1
skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224 swinv2_tiny_window8_256
swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t tnt_s_legacy_patch16_224 tresnet_m twins_svt_small vgg11
visformer_tiny test_vit vit_tiny_r_s16_p8_224 test_vit_relpos samvit_base_patch16_224 vitamin_small_224
volo_d1_224 ese_vovnet19b_slim_dw legacy_xception xception41p xcit_nano_12_p8_224
""".split()  # noqa: SIM905
OPTIMIZERS = """
adabelief adadelta adafactor adafactorbv adafactorbvc adagrad adahessian adam adamax adamc adamp adamuon
adamw adamwlegacy adan adanw adopt adoptc adoptw cadafactor cadafactorbv cadafactorbvc cadamc cadamp cadamw
cadan cadanw cadopt cadoptc cadoptw clamb clambw claprop clion clionc cmars cnadamc cnadamw crmsproptf csgdc
csgdp csgdw kron kronc kronw lamb lambc lambcd lambcw lambw laprop lapropc larc lars lion lionc madgrad
madgradw mars momentum muon nadam nadamc nadamlegacy nadamuon nadamw nesterov nesterovw nlarc nlars nmuon
novograd novogradc novogradw radabelief radam radamlegacy radamw rmsprop rmsproptf rmsproptfc rmsproptfw sgd
sgdc sgdp sgdw
""".split()  # noqa: SIM905
SCHEDULERS = ["cosine", "tanh", "step", "multistep", "plateau", "poly"]
# The sides of the input, where that of the configuration is neither fixed nor 64.
SIDES = {
    "inception": 96,
    "nasnet": 96,
    "csatv2": 128,
    "deepseek": 126,
    "gemma4": 96,
    "sam2": 224,
    "tiny_vit": 224,
}
# For one image in eval mode, PyTorch's gradients of these disagree with finite differences. Ours agree.
NEED_TWO_IMAGES = [
    "efficientformer_l1",
    "efficientvit_m0",
    "iformer_t",
    "levit_128s",
    "tinynext_t",
    "xcit_nano_12_p8_224",
]
# In float32, PyTorch itself is off by about the tolerance or more for these.
NEED_FLOAT64 = """
convmixer_768_32 efficientvim_m1 efficientvit_m0 inception_resnet_v2 inception_v3 inception_v4 nest_tiny
nextvit_small vgg11 visformer_tiny
""".split()  # noqa: SIM905


def built(name, **options):
    import timm

    model = same_weights(timm.create_model(name, **options))
    for module in model.modules():
        for rate in {"p", "drop_prob", "drop_rate"} & set(vars(module)):
            setattr(module, rate, 0.0)
    return model.double() if name in NEED_FLOAT64 else model


def input_for(name, model, batch):
    side = next((side for part, side in SIDES.items() if part in name), 64)
    shape = (
        model.pretrained_cfg["input_size"]
        if model.pretrained_cfg.get("fixed_input_size")
        else (3, side, side)
    )
    return noise(max(batch, 1 + (name in NEED_TWO_IMAGES)), *shape).to(next(model.parameters()).dtype)


def gradients(model, x):
    import torch

    model.zero_grad()
    y = model(x := x.clone().requires_grad_())
    (y * noise(*y.shape, seed=1)).sum().backward()
    grads = [each.grad for each in model.parameters() if each.grad is not None]
    return {"output": y, "input gradient": x.grad, "norms": torch.stack([each.norm() for each in grads])}


@case(over=SMALLEST, tolerance=2e-3)
def family(name):
    import torch

    model = built(name)
    results = gradients(model.eval(), input_for(name, model, 1))
    with torch.no_grad():
        return {**results, "training": model.train()(input_for(name, model, 3))}


@case(over=[name for name in SMALLEST[::3] if "hiera" not in name], tolerance=2e-3)  # PyTorch fails on Hiera
def traced_features(name):
    import torch
    from timm.models import create_feature_extractor, get_graph_node_names

    model = built(name).eval()
    names = get_graph_node_names(model)[1]
    with torch.no_grad():
        return names, create_feature_extractor(model, names[-1:])(input_for(name, model, 1))


@case(over=["test_resnet", "test_efficientnet", "test_convnext"])
def features_by_fx(name):
    model = built(name, features_only=True, feature_cls="fx")
    return model(noise(2, 3, 64, 64))


@case(
    over=["test_resnet", "test_efficientnet", "test_byobnet", "test_nfnet", "test_vit", "test_convnext"],
    tolerance=2e-3,
)
def training_step(name):
    model = built(name)
    model.set_grad_checkpointing()
    return gradients(model, input_for(name, model, 4))


@case(
    over=[
        "test_resnet",
        "test_efficientnet",
        "test_vit",
        "test_convnext",
        "mobilenetv3_small_050",
        "dla46x_c",
    ]
)
def features_only(name):
    model = built(name, features_only=True).eval()
    side = 160 if "vit" in name else 64
    return model(noise(1, 3, side, side)), model.feature_info.channels()


def picture(seed=0):
    from PIL import Image

    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((320, 250), Image.Resampling.BICUBIC)


@case
def pretrained():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    grey = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=0).eval()
    x = transform(picture())[None]
    return x, model(x), model(x).topk(5).indices, grey(x[:, :1])


def exchanged(writes):
    """The first side writes a checkpoint and a hub folder, and both read them."""
    import timm.optim
    import timm.utils
    import torch
    from timm.models._hub import save_for_hf

    if writes:
        model = built("test_resnet")
        optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=0.01)
        gradients(model, noise(4, 3, 64, 64))
        optimizer.step()
        timm.utils.CheckpointSaver(model, optimizer, checkpoint_dir=".").save_checkpoint(3, 0.5)
        save_for_hf(model, "folder", safe_serialization="both")
    model = timm.create_model("test_resnet")
    optimizer = timm.optim.create_optimizer_v2(model, "adamw")
    epoch = timm.models.resume_checkpoint(model, "last.pth.tar", optimizer)
    others = [timm.create_model("test_resnet", checkpoint_path="folder/pytorch_model.bin")]
    others.append(timm.create_model("local-dir:folder", pretrained=True))
    with torch.no_grad():
        outputs = [each.eval()(noise(1, 3, 64, 64)) for each in (model, *others)]
    return epoch, outputs, optimizer.state_dict()["state"]


@case
def saved_by_pytorch():
    return exchanged(on_pytorch())


@case(eagerflow_first=True)
def saved_by_eagerflow():
    return exchanged(not on_pytorch())


@case(over=["center", "squash", "border"])
def evaluation_transform(crop_mode):
    import timm
    from torchvision.transforms.functional import pil_to_tensor

    transform = timm.data.create_transform(64, crop_mode=crop_mode, interpolation="bicubic", crop_pct=0.9)
    return transform(picture()), crop_mode == "border" or transform(pil_to_tensor(picture()) / 255)


@case(over=["rand-m9-mstd0.5-inc1", "original", "augmix-m5-w4-d2", "3a"])
def training_transform(policy):
    """These draw from Python's and NumPy's generators."""
    import random

    import timm

    random.seed(0)
    np.random.seed(0)
    transform = timm.data.create_transform(
        48, is_training=True, auto_augment=policy, hflip=0, color_jitter=None, re_prob=0.5, re_mode="const"
    )
    return [transform(picture(seed)) for seed in range(6)]


@case(over=["batch", "pair", "elem"])
def loader_and_mixup(mode):
    import os

    import timm.loss
    import timm.utils
    import torch

    for index in range(4):
        os.makedirs(f"images/{index % 2}", exist_ok=True)
        picture(index).save(f"images/{index % 2}/{index}.png")
    loader = timm.data.create_loader(
        timm.data.create_dataset("", "images"),
        32,
        4,
        num_workers=1,
        device=torch.device("cpu"),
        persistent_workers=False,
    )
    ((x, labels),) = loader
    np.random.seed(0)
    x, targets = timm.data.Mixup(0.8, 1.0, mode=mode, num_classes=3)(x, labels)
    logits = noise(4, 3)
    soft = [
        timm.loss.SoftTargetCrossEntropy(),
        timm.loss.BinaryCrossEntropy(),
        timm.loss.AsymmetricLossMultiLabel(),
    ]
    hard = [timm.loss.LabelSmoothingCrossEntropy(), timm.loss.AsymmetricLossSingleLabel()]
    losses = [each(logits, targets) for each in soft] + [each(logits, labels) for each in hard]
    return x, targets, losses, timm.utils.accuracy(logits, labels, (1, 2))


def small_model():
    from torch import nn

    layers = (
        nn.Conv2d(3, 16, 3),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(64, 40),
        nn.LayerNorm(40),
        nn.Linear(40, 3),
    )
    return same_weights(nn.Sequential(*layers))


def same_draws():
    """For Kron and AdaHessian. The two libraries' generators give different numbers for one seed."""
    return mock.patch.multiple(
        "torch",
        randn=lambda shape, dtype=None, **_: noise(*shape).to(dtype),
        randint=lambda low, high, shape, **_: (noise(*shape) > 0).long(),
    )


@case(over=[name for name in OPTIMIZERS if "muon" in name], tolerance=1e-2)  # they iterate in bfloat16
@case(over=[name for name in OPTIMIZERS if "muon" not in name], tolerance=1e-3)
def optimizer(name):
    import inspect

    import timm.optim

    results = []
    has_foreach = "foreach" in inspect.signature(timm.optim.get_optimizer_class(name)).parameters
    for options in [{"foreach": False}, {"foreach": True}] if has_foreach else [{}]:
        model = small_model()
        made = timm.optim.create_optimizer_v2(model, name, lr=0.003, weight_decay=0.01, **options)
        for step in range(4):
            made.zero_grad()
            model(noise(8, 3, 4, 4, seed=step)).square().mean().backward(create_graph=name == "adahessian")
            with same_draws():
                made.step()
        results.append(list(model.parameters()))
    return results


@case(over=SCHEDULERS)
def scheduler(name):
    import timm.optim
    import timm.scheduler

    made = timm.optim.create_optimizer_v2(small_model(), "sgd", lr=0.1)
    options = {"decay_epochs": 3, "decay_milestones": [4, 7], "patience_epochs": 1, "warmup_epochs": 2}
    schedule, epochs = timm.scheduler.create_scheduler_v2(made, name, num_epochs=10, **options)
    return [schedule.step(epoch, 1.0) or made.param_groups[0]["lr"] for epoch in range(epochs)]


@case(over=["ModelEma", "ModelEmaV2", "ModelEmaV3"])
def moving_average(name):
    import timm.utils
    import torch

    model = built("test_resnet")
    average = getattr(timm.utils, name)(model, decay=0.7)
    for _ in range(2):
        with torch.no_grad():
            model(noise(4, 3, 64, 64))
            model.fc.weight.add_(1)
        average.update(model)
    return (average.ema if name == "ModelEma" else average.module).state_dict()


@case(over=["norm", "value", "agc"])
def clipping(mode):
    import timm.utils

    model = small_model()
    model(noise(8, 3, 4, 4)).square().sum().backward()
    timm.utils.dispatch_clip_grad(model.parameters(), 0.05, mode)
    return [each.grad for each in model.parameters()]


@case(over=["repghostnet_050", "fastvit_t8", "mobileone_s0", "test_resnet"], tolerance=1e-3)
def frozen_and_reparametrized(name):
    import timm.utils

    model = built(name).eval()
    fused = timm.utils.reparameterize_model(model)
    timm.utils.freeze(model, [next(model.named_children())[0], *(["layer1"] if "resnet" in name else [])])
    return fused(noise(1, 3, 64, 64)), model(noise(1, 3, 64, 64))
