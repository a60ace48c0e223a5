"""Image datasets. Their samples are (PIL image, label) until a transform says otherwise."""

from eagerflow.vision.datasets import idx, utils
from eagerflow.vision.datasets.cifar import CIFAR10, CIFAR100
from eagerflow.vision.datasets.fakedata import FakeData
from eagerflow.vision.datasets.folder import DatasetFolder, ImageFolder
from eagerflow.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from eagerflow.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "KMNIST",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
]
