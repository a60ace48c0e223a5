"""Classify photos with a pretrained ResNet-18."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from model_files import load_weights, model_file, torch
from PIL import Image, ImageOps

nn = torch.nn
MODEL = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, classes: int, features: int = 512) -> None:
        super().__init__()
        width = features // 8
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.layer1 = nn.Sequential(Block(width, width, 1), Block(width, width, 1))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(each, 2 * each, 2), Block(2 * each, 2 * each, 1))
            for each in (width, 2 * width, 4 * width)
        )
        self.fc = nn.Linear(features, classes)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def load_model(name: str) -> tuple[ResNet18, dict]:
    config = json.loads(model_file(name, "config.json").read_bytes())
    if config.get("architecture") != "resnet18":
        sys.exit(f"{name} is no ResNet-18 in timm's format")
    model = ResNet18(config["num_classes"], config["num_features"])
    model.load_state_dict(load_weights(name))
    return model.eval(), config


def prepare(path: Path, settings: dict):
    """A batch of one photo: upright, scaled, cropped to its centre and normalised as in training."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16") or (image.mode == "I" and file.format in ("PNG", "PPM")):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # convert() would clip to white
    elif image.mode in ("I", "F"):
        sys.exit(f"{path} has pixels of mode {image.mode}, with no fixed white; save it with 8 or 16 bits")
    size, side = settings["input_size"][-1], min(image.size) * settings["crop_pct"]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    resampling = Image.Resampling[settings["interpolation"].upper()]
    image = image.convert("RGB").resize((size, size), resampling, (left, top, left + side, top + side))
    pixels = (np.asarray(image) / 255 - settings["mean"]) / settings["std"]
    return torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32)


def read_labels(path: Path, encoding: str) -> list[str]:
    remedy = "name its encoding with --encoding, such as utf-16 or cp1252"
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        sys.exit(f"{path} is not {encoding} ({error}); {remedy}")
    if "\0" in text:
        sys.exit(f"{path} holds null characters when read as {encoding}; {remedy}")
    return [name for line in text.split("\n") if (name := line.strip())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--model", default=MODEL, help=f"a folder or a Hugging Face name (default: {MODEL})")
    parser.add_argument("--labels", type=Path, help="the classes' names, one a line")
    parser.add_argument("--encoding", default="utf-8", help="of the labels (default: utf-8)")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack some of the characters
    model, config = load_model(options.model)
    try:
        names = read_labels(options.labels, options.encoding) if options.labels else config.get("label_names")
        if names is not None and len(names) != config["num_classes"]:
            sys.exit(f"the model has {config['num_classes']} classes, but there are {len(names)} labels")
        for path in options.photos:
            with torch.no_grad():
                chances = model(prepare(path, config["pretrained_cfg"]))[0].softmax(0)
            print(path)
            for chance, index in zip(*(each.tolist() for each in chances.topk(min(5, len(chances))))):
                print(f"{chance:8.1%}  {names[index] if names else f'class {index}'}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
