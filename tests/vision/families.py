"""A small model of each family, with weights that PyTorch can make too."""

import numpy as np


def small_models(models):
    """A builder and an image size for each, given `vision.models` or torchvision's."""
    swin = models.swin_transformer
    second = {"block": swin.SwinTransformerBlockV2, "downsample_layer": swin.PatchMergingV2}
    stages = [
        models.efficientnet.FusedMBConvConfig(2, 3, 2, 8, 16, 2),
        models.efficientnet.MBConvConfig(4, 5, 2, 16, 16, 2),
    ]
    rule = models.regnet.BlockParams.from_init_params(4, 16, 10.0, 2.0, 8, se_ratio=0.25)
    return {
        "efficientnet": (lambda: models.EfficientNet(stages, 0.2), 32),
        "googlenet": (
            lambda: models.googlenet(transform_input=True, aux_logits=False, init_weights=False),
            32,
        ),
        "inception": (lambda: models.inception_v3(aux_logits=False, init_weights=False), 75),
        "maxvit": (lambda: models.MaxVit((48, 48), 8, 2, [8, 16], [1, 2], 4, 0.1), 48),
        "mnasnet": (lambda: models.MNASNet(0.25), 32),
        "mobilenet": (lambda: models.mobilenet_v3_small(width_mult=0.5, dilated=True, reduced_tail=True), 32),
        "regnet": (lambda: models.RegNet(rule), 32),
        "shufflenet": (lambda: models.ShuffleNetV2([2, 1, 2], [4, 8, 16, 16, 8]), 32),
        "squeezenet": (models.squeezenet1_1, 32),
        "swin": (lambda: models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [3, 4]), 14),
        "swin_v2": (lambda: models.SwinTransformer([2, 2], 8, [2, 2], [2, 2], [3, 4], **second), 14),
    }


def noise(T, *shape, seed=0):
    return T.from_numpy(np.random.default_rng(seed).random(shape, dtype=np.float32) * 2 - 1)


def filled(T, model):
    for seed, (name, value) in enumerate(model.named_parameters()):
        scale = 2 * value[0].numel() ** -0.5 if value.ndim > 1 else 0.1
        value.data.copy_(noise(T, *value.shape, seed=seed) * scale + (value.ndim == 1 and "weight" in name))
    return model.eval()


def scores(T, build, size):
    return filled(T, build())(noise(T, 2, 3, size, size))[1, :3].tolist()
