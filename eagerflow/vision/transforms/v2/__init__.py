"""Transforms of whole samples: images and videos, with their masks, boxes and key points."""

from eagerflow.vision.transforms.v2 import functional
