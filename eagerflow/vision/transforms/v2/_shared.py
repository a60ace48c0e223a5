"""The transforms that `vision.transforms` has too, here for whole samples."""

from eagerflow.vision import transforms as v1
from eagerflow.vision.transforms.v2._transform import OfPicturesAlone, Transform


class AugMix(OfPicturesAlone, v1.AugMix):
    __doc__ = v1.AugMix.__doc__


class AutoAugment(OfPicturesAlone, v1.AutoAugment):
    __doc__ = v1.AutoAugment.__doc__


class CenterCrop(Transform, v1.CenterCrop):
    __doc__ = v1.CenterCrop.__doc__


class ColorJitter(Transform, v1.ColorJitter):
    __doc__ = v1.ColorJitter.__doc__


class ConvertImageDtype(Transform, v1.ConvertImageDtype):
    __doc__ = v1.ConvertImageDtype.__doc__


class ElasticTransform(Transform, v1.ElasticTransform):
    __doc__ = v1.ElasticTransform.__doc__


class FiveCrop(OfPicturesAlone, v1.FiveCrop):
    __doc__ = v1.FiveCrop.__doc__


class GaussianBlur(Transform, v1.GaussianBlur):
    __doc__ = v1.GaussianBlur.__doc__


class Grayscale(Transform, v1.Grayscale):
    __doc__ = v1.Grayscale.__doc__


class LinearTransformation(Transform, v1.LinearTransformation):
    __doc__ = v1.LinearTransformation.__doc__


class Normalize(Transform, v1.Normalize):
    __doc__ = v1.Normalize.__doc__


class Pad(Transform, v1.Pad):
    __doc__ = v1.Pad.__doc__


class RandAugment(OfPicturesAlone, v1.RandAugment):
    __doc__ = v1.RandAugment.__doc__


class RandomAdjustSharpness(Transform, v1.RandomAdjustSharpness):
    __doc__ = v1.RandomAdjustSharpness.__doc__


class RandomAffine(Transform, v1.RandomAffine):
    __doc__ = v1.RandomAffine.__doc__


class RandomAutocontrast(Transform, v1.RandomAutocontrast):
    __doc__ = v1.RandomAutocontrast.__doc__


class RandomCrop(Transform, v1.RandomCrop):
    __doc__ = v1.RandomCrop.__doc__


class RandomEqualize(Transform, v1.RandomEqualize):
    __doc__ = v1.RandomEqualize.__doc__


class RandomErasing(Transform, v1.RandomErasing):
    __doc__ = v1.RandomErasing.__doc__


class RandomGrayscale(Transform, v1.RandomGrayscale):
    __doc__ = v1.RandomGrayscale.__doc__


class RandomHorizontalFlip(Transform, v1.RandomHorizontalFlip):
    __doc__ = v1.RandomHorizontalFlip.__doc__


class RandomInvert(Transform, v1.RandomInvert):
    __doc__ = v1.RandomInvert.__doc__


class RandomPerspective(Transform, v1.RandomPerspective):
    __doc__ = v1.RandomPerspective.__doc__


class RandomPosterize(Transform, v1.RandomPosterize):
    __doc__ = v1.RandomPosterize.__doc__


class RandomResizedCrop(Transform, v1.RandomResizedCrop):
    __doc__ = v1.RandomResizedCrop.__doc__


class RandomRotation(Transform, v1.RandomRotation):
    __doc__ = v1.RandomRotation.__doc__


class RandomSolarize(Transform, v1.RandomSolarize):
    __doc__ = v1.RandomSolarize.__doc__


class RandomVerticalFlip(Transform, v1.RandomVerticalFlip):
    __doc__ = v1.RandomVerticalFlip.__doc__


class Resize(Transform, v1.Resize):
    __doc__ = v1.Resize.__doc__


class TenCrop(OfPicturesAlone, v1.TenCrop):
    __doc__ = v1.TenCrop.__doc__


class TrivialAugmentWide(OfPicturesAlone, v1.TrivialAugmentWide):
    __doc__ = v1.TrivialAugmentWide.__doc__
