"""Deterministic transforms of PIL images, plain tensors and `tv_tensors`. Each keeps its input's kind."""

from eagerflow.vision.transforms.functional import (
    InterpolationMode,
    convert_image_dtype,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from eagerflow.vision.transforms.v2.functional import _kernels
from eagerflow.vision.transforms.v2.functional._dispatch import is_pure_tensor, register_kernel
from eagerflow.vision.transforms.v2.functional._meta import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    get_dimensions,
    get_num_channels,
    get_num_frames,
    get_size,
    sanitize_bounding_boxes,
    sanitize_keypoints,
)
from eagerflow.vision.transforms.v2.functional._motions import (
    affine,
    center_crop,
    crop,
    elastic,
    horizontal_flip,
    pad,
    perspective,
    resize,
    resized_crop,
    rotate,
    vertical_flip,
)
from eagerflow.vision.transforms.v2.functional._pixels import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    equalize,
    erase,
    five_crop,
    gaussian_blur,
    gaussian_noise,
    grayscale_to_rgb,
    invert,
    jpeg,
    normalize,
    permute_channels,
    posterize,
    rgb_to_grayscale,
    solarize,
    ten_crop,
    to_dtype,
    to_image,
    uniform_temporal_subsample,
)

hflip, vflip, elastic_transform = horizontal_flip, vertical_flip, elastic
to_grayscale, get_image_num_channels = rgb_to_grayscale, get_num_channels

globals().update((kernel.__name__, kernel) for kernel in _kernels.for_each_kind())
__all__ = [name for name in globals() if not name.startswith("_")]
