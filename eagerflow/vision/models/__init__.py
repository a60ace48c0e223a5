"""Image classifiers with torchvision's layouts, so that its weights load."""

from eagerflow.vision.models._weights import WeightsEnum, get_model, get_model_weights, list_models
from eagerflow.vision.models.convnext import *
from eagerflow.vision.models.densenet import *
from eagerflow.vision.models.mobilenetv2 import *
from eagerflow.vision.models.resnet import *
from eagerflow.vision.models.vgg import *
from eagerflow.vision.models.vision_transformer import *
