"""timm. The pinned numbers are PyTorch's."""

import pytest
import timm
import timm.optim
import torch

from tests.libraries.sweep.timm import built, gradients, noise, picture


def test_a_pretrained_model_classifies_a_picture():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        best = model(transform(picture())[None])[0].topk(3)
    assert best.indices.tolist() == [741, 772, 680]
    assert best.values.tolist() == pytest.approx([-2.4153, -2.8184, -2.8322], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("test_vit", [2.0717, -0.3533, -2.25]), ("test_efficientnet", [0.1155, 0.032, 0.1376])],
)
def test_a_step_of_training_is_saved(name, expected, tmp_path):
    model, x = built(name), noise(2, 3, 160, 160)
    optimizer = timm.optim.create_optimizer_v2(model, "sgdw", lr=0.001, weight_decay=0.1)
    gradients(model, x)
    optimizer.step()
    torch.save(model.state_dict(), tmp_path / "model.pth")
    again = timm.create_model(name, checkpoint_path=str(tmp_path / "model.pth")).eval()
    assert again(x)[0, :3].tolist() == pytest.approx(expected, abs=1e-3)
