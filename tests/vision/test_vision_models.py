"""The image models and their building blocks."""

import hashlib

import pytest

import eagerflow as ef
from eagerflow.vision import models, ops
from eagerflow.vision.models import _weights

# From torchvision 0.28: the number of parameters, and a digest of the state_dict's keys and shapes in order.
LAYOUTS = {
    "resnet18": (11_689_512, "0904c3ec"),
    "resnet50": (25_557_032, "ac3cbc88"),
    "densenet121": (7_978_856, "551191d4"),
    "mobilenet_v2": (3_504_872, "36bbb701"),
    "convnext_tiny": (28_589_128, "6e55f289"),
    "vit_b_16": (86_567_656, "82b14e1b"),
}
SMALL = {
    "resnet": lambda: models.ResNet(models.resnet.BasicBlock, [1] * 4, 5),
    "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=5, memory_efficient=True),
    "mobilenet": lambda: models.mobilenet_v2(num_classes=5, width_mult=0.25),
    "convnext": lambda: models.ConvNeXt(
        [models.CNBlockConfig(4, 8, 1), models.CNBlockConfig(8, None, 1)], 0.1, num_classes=5
    ),
    "vit": lambda: models.vit_b_16(image_size=32, num_layers=1, hidden_dim=24, mlp_dim=8, num_classes=5),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_are_torchvisions(name, monkeypatch):
    for fill in ("kaiming_normal_", "trunc_normal_"):  # only to save time
        monkeypatch.setattr(ef.nn.init, fill, lambda tensor, **options: tensor)
    model = models.get_model(name)
    layout = repr([(key, tuple(value.shape)) for key, value in model.state_dict().items()])
    count = sum(parameter.numel() for parameter in model.parameters())
    assert (count, hashlib.md5(layout.encode()).hexdigest()[:8]) == LAYOUTS[name]


@pytest.mark.parametrize("name", SMALL)
def test_every_parameter_gets_a_gradient(name):
    model = SMALL[name]()
    scores = model(ef.randn(2, 3, 32, 32))
    assert scores.shape == (2, 5)
    scores.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_weights_from_a_dict_a_path_and_a_download(tmp_path, monkeypatch):
    state = SMALL["densenet"]().state_dict()
    old = {key.replace(".norm1.", ".norm.1."): value for key, value in state.items() if "tracked" not in key}
    ef.save(old, tmp_path / "saved")
    stem = f"small-{hashlib.sha256((tmp_path / 'saved').read_bytes()).hexdigest()[:8]}"
    path = (tmp_path / "saved").rename(tmp_path / f"{stem}.pth")
    monkeypatch.setattr(_weights, "_HOME", f"{tmp_path.as_uri()}/")
    monkeypatch.setattr(_weights, "BUILDERS", {})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    build, official = _weights.family_member("Small", SMALL["densenet"], _weights.Weights(stem))
    for weights in (state, path, str(path), official.DEFAULT, "DEFAULT", "Small_Weights.IMAGENET1K_V1"):
        assert ef.equal(build(weights=weights).classifier.weight, state["classifier.weight"])
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        build(weights="BEST")
    for copy in (path, tmp_path / "home/hub/checkpoints" / path.name):
        copy.write_bytes(b"spoilt")
    with pytest.raises(RuntimeError, match=r"checksum.*save it as"):
        build(pretrained=True)
    assert official.DEFAULT.transforms()(ef.zeros(3, 30, 40, dtype=ef.uint8)).shape == (3, 224, 224)


def test_stochastic_depth_drops_whole_rows_while_training():
    ef.manual_seed(0)
    layer, rows = ops.StochasticDepth(0.5, "row"), ef.ones(40, 2)
    assert set(map(tuple, layer(rows).tolist())) == {(0, 0), (2, 2)}
    assert layer.eval()(rows) is rows
