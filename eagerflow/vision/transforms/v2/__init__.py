"""Transforms of whole samples: images and videos, with their masks, boxes and key points."""

from eagerflow.vision.transforms import AutoAugmentPolicy, InterpolationMode
from eagerflow.vision.transforms.v2 import functional
from eagerflow.vision.transforms.v2._annotations import (
    ClampBoundingBoxes,
    ClampKeyPoints,
    ConvertBoundingBoxFormat,
    SanitizeBoundingBoxes,
    SanitizeKeyPoints,
    SetClampingMode,
)
from eagerflow.vision.transforms.v2._augment import (
    JPEG,
    GaussianNoise,
    RandomChannelPermutation,
    RandomIoUCrop,
    RandomPhotometricDistort,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    ScaleJitter,
)
from eagerflow.vision.transforms.v2._containers import (
    Compose,
    Identity,
    Lambda,
    RandomApply,
    RandomChoice,
    RandomOrder,
)
from eagerflow.vision.transforms.v2._conversions import (
    RGB,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToPureTensor,
    ToTensor,
    UniformTemporalSubsample,
)
from eagerflow.vision.transforms.v2._mixing import CutMix, MixUp
from eagerflow.vision.transforms.v2._shared import (
    AugMix,
    AutoAugment,
    CenterCrop,
    ColorJitter,
    ConvertImageDtype,
    ElasticTransform,
    FiveCrop,
    GaussianBlur,
    Grayscale,
    LinearTransformation,
    Normalize,
    Pad,
    RandAugment,
    RandomAdjustSharpness,
    RandomAffine,
    RandomAutocontrast,
    RandomCrop,
    RandomEqualize,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomInvert,
    RandomPerspective,
    RandomPosterize,
    RandomResizedCrop,
    RandomRotation,
    RandomSolarize,
    RandomVerticalFlip,
    Resize,
    TenCrop,
    TrivialAugmentWide,
)
from eagerflow.vision.transforms.v2._transform import Transform
from eagerflow.vision.transforms.v2._utils import (
    check_type,
    get_bounding_boxes,
    get_keypoints,
    has_all,
    has_any,
    query_chw,
    query_size,
)

__all__ = [name for name in globals() if not name.startswith("_")]
