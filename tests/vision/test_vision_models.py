"""The image models and their building blocks."""

import copy
import hashlib
import pickle

import pytest

import eagerflow as ef
from eagerflow.vision import models, ops
from eagerflow.vision.models import _weights
from eagerflow.vision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from tests.vision import families

# From torchvision 0.28: the number of parameters, and a digest of the state_dict's keys and shapes in order.
LAYOUTS = {
    "resnet18": (11_689_512, "0904c3ec"),
    "resnet50": (25_557_032, "ac3cbc88"),
    "densenet121": (7_978_856, "551191d4"),
    "mobilenet_v2": (3_504_872, "36bbb701"),
    "convnext_tiny": (28_589_128, "6e55f289"),
    "vit_b_16": (86_567_656, "82b14e1b"),
    "alexnet": (61_100_840, "687056d8"),
    "efficientnet_b2": (9_109_994, "f64b3433"),
    "efficientnet_v2_s": (21_458_488, "f73f5b72"),
    "googlenet": (13_004_888, "74636c9b"),
    "inception_v3": (27_161_264, "2a6e0b47"),
    "maxvit_t": (30_919_624, "ff8b010d"),
    "mnasnet0_75": (3_170_208, "342b2ab9"),
    "mobilenet_v3_large": (5_483_032, "4c842b7f"),
    "regnet_x_400mf": (5_495_976, "6591747e"),
    "regnet_y_3_2gf": (19_436_338, "a18d25c3"),
    "shufflenet_v2_x0_5": (1_366_792, "6a38b8bb"),
    "squeezenet1_0": (1_248_424, "784ff1ad"),
    "swin_t": (28_288_354, "03076197"),
    "swin_v2_t": (28_351_570, "75905d6c"),
}
# What torchvision gives for the models of `families`.
SCORES = {
    "efficientnet": [0.09301, 0.12098, -0.01983],
    "googlenet": [-0.11551, -0.12011, 0.02197],
    "inception": [-0.10969, 0.01444, 0.0353],
    "maxvit": [0.63432, -0.49785, 0.25991],
    "mnasnet": [-0.16112, -0.16603, -0.03966],
    "mobilenet": [0.10135, -0.00123, 0.07804],
    "regnet": [0.17537, -0.01891, 0.14125],
    "shufflenet": [0.11973, 0.03896, 0.01084],
    "squeezenet": [0.0, 0.06756, 0.0354],
    "swin": [0.29688, 0.24465, 0.35049],
    "swin_v2": [-0.37604, 0.42977, -0.6163],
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
def test_layouts_are_torchvisions(name):
    with ef.device("meta"):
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
    for each in (path, tmp_path / "home/hub/checkpoints" / path.name):
        each.write_bytes(b"spoilt")
    with pytest.raises(RuntimeError, match=r"checksum.*save it as"):
        build(pretrained=True)
    assert official.DEFAULT.transforms()(ef.zeros(3, 30, 40, dtype=ef.uint8)).shape == (3, 224, 224)


def test_stochastic_depth_drops_whole_rows_while_training():
    ef.manual_seed(0)
    layer, rows = ops.StochasticDepth(0.5, "row"), ef.ones(40, 2)
    assert set(map(tuple, layer(rows).tolist())) == {(0, 0), (2, 2)}
    assert layer.eval()(rows) is rows


@pytest.mark.parametrize("name", SCORES)
def test_scores_are_torchvisions(name):
    build, size = families.small_models(models)[name]
    assert families.scores(ef, build, size) == pytest.approx(SCORES[name], rel=1e-3, abs=2e-5)


def test_side_classifiers_score_only_while_training():
    with ef.device("meta"):
        for model, size, count in (models.GoogLeNet(7), 224, 3), (models.Inception3(7), 299, 2):
            x = ef.empty(2, 3, size, size)
            assert [each.shape for each in model(x)] == [(2, 7)] * count
            assert model.eval()(x).shape == (2, 7)


def test_weights_describe_themselves():
    weights = models.get_weight("GoogLeNet_Weights.DEFAULT")
    assert weights is models.GoogLeNet_Weights.verify("IMAGENET1K_V1") is pickle.loads(pickle.dumps(weights))
    assert (weights.meta["categories"][207], weights.meta["num_params"]) == ("golden retriever", 6_624_904)
    preset = models.EfficientNet_B1_Weights.IMAGENET1K_V1.transforms(antialias=True)
    assert (preset.resize_size, preset.crop_size, preset.interpolation.value) == ([256], [240], "bicubic")
    assert models.list_models(models, "swin*", exclude=["*v2*"]) == ["swin_b", "swin_s", "swin_t"]
    assert len(models.list_models(models)) == 80
    with pytest.raises(ValueError, match="1000 classes"):
        models.alexnet(weights="DEFAULT", num_classes=3)


def test_features_are_extracted_by_torchvisions_names():
    model, x = SMALL["resnet"]().eval(), ef.randn(2, 3, 32, 32)
    block = ["conv1", "bn1", "relu", "conv2", "bn2", "add", "relu_1"]
    assert get_graph_node_names(model)[1][:12] == ["x", "conv1", "bn1", "relu", "maxpool"] + [
        f"layer1.0.{each}" for each in block
    ]
    extractor = create_feature_extractor(model, {"layer2": "late", "maxpool": "early"})
    for each in (extractor, copy.deepcopy(extractor), pickle.loads(pickle.dumps(extractor))):
        features = each(x)
        assert list(features) == ["early", "late"] and not each.training and not model.training
        assert ef.equal(features["late"], model.layer2(model.layer1(features["early"])))
    assert not hasattr(extractor, "layer3")
    with pytest.raises(ValueError, match="not present"):
        create_feature_extractor(model, ["layer"])


def test_an_extractor_follows_its_mode():
    class Model(ef.nn.Module):
        def forward(self, x):
            return (x.exp() if self.training else x) * 2

    with pytest.warns(UserWarning, match="other nodes in training"):
        extractor = create_feature_extractor(Model(), train_return_nodes=["exp"], eval_return_nodes=["mul"])
    assert extractor(ef.tensor(0.0)) == {"exp": 1} and extractor.eval()(ef.tensor(3.0)) == {"mul": 6}


@pytest.mark.parametrize(("name", "last"), [("maxvit", "classifier"), ("swin_v2", "head")])
def test_models_with_windows_are_traced(name, last):
    build, size = families.small_models(models)[name]
    model, x = build().eval(), ef.randn(2, 3, size, size)
    assert ef.equal(create_feature_extractor(model, [last])(x)[last], model(x))
