"""Image datasets. Their samples are (PIL image, label) until a transform says otherwise."""

from eagerflow.vision.datasets import idx, utils
from eagerflow.vision.datasets._annotated import (
    CelebA,
    Cityscapes,
    CocoCaptions,
    CocoDetection,
    Flickr30k,
    Kitti,
    OxfordIIITPet,
    SBDataset,
    VOCDetection,
    VOCSegmentation,
)
from eagerflow.vision.datasets._arrays import EMNIST, FER2013, SEMEION, STL10, SVHN, USPS, MovingMNIST
from eagerflow.vision.datasets._classified import (
    DTD,
    GTSRB,
    SUN397,
    Caltech101,
    Caltech256,
    CLEVRClassification,
    Country211,
    EuroSAT,
    FGVCAircraft,
    Flowers102,
    Food101,
    ImageNet,
    Imagenette,
    Omniglot,
    Places365,
    RenderedSST2,
    StanfordCars,
)
from eagerflow.vision.datasets._pairs import (
    HD1K,
    CarlaStereo,
    CREStereo,
    ETH3DStereo,
    FallingThingsStereo,
    FlyingChairs,
    FlyingThings3D,
    InStereo2k,
    Kitti2012Stereo,
    Kitti2015Stereo,
    KittiFlow,
    SceneFlowStereo,
    Sintel,
    SintelStereo,
)
from eagerflow.vision.datasets.cifar import CIFAR10, CIFAR100
from eagerflow.vision.datasets.fakedata import FakeData
from eagerflow.vision.datasets.folder import DatasetFolder, ImageFolder
from eagerflow.vision.datasets.mnist import KMNIST, MNIST, FashionMNIST
from eagerflow.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10", "CIFAR100", "DTD", "EMNIST", "FER2013", "GTSRB", "HD1K", "KMNIST", "MNIST", "SEMEION", "STL10",
    "SUN397", "SVHN", "USPS", "CLEVRClassification", "CREStereo", "Caltech101", "Caltech256", "CarlaStereo",
    "CelebA", "Cityscapes", "CocoCaptions", "CocoDetection", "Country211", "DatasetFolder", "ETH3DStereo",
    "EuroSAT", "FGVCAircraft", "FakeData", "FallingThingsStereo", "FashionMNIST", "Flickr30k", "Flowers102",
    "FlyingChairs", "FlyingThings3D", "Food101", "ImageFolder", "ImageNet", "Imagenette", "InStereo2k",
    "Kitti", "Kitti2012Stereo", "Kitti2015Stereo", "KittiFlow", "MovingMNIST", "Omniglot", "OxfordIIITPet",
    "Places365", "RenderedSST2", "SBDataset", "SceneFlowStereo", "Sintel", "SintelStereo", "StanfordCars",
    "VOCDetection", "VOCSegmentation", "VisionDataset",
]  # fmt: skip
