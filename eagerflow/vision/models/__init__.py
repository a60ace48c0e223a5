"""Image models with torchvision's layouts, so that its weights load."""

from eagerflow.vision.models import feature_extraction
from eagerflow.vision.models._weights import (
    Weights,
    WeightsEnum,
    get_model,
    get_model_builder,
    get_model_weights,
    get_weight,
    list_models,
)
from eagerflow.vision.models.alexnet import *
from eagerflow.vision.models.convnext import *
from eagerflow.vision.models.densenet import *
from eagerflow.vision.models.efficientnet import *
from eagerflow.vision.models.googlenet import GoogLeNet, GoogLeNet_Weights, GoogLeNetOutputs, googlenet
from eagerflow.vision.models.inception import Inception3, Inception_V3_Weights, InceptionOutputs, inception_v3
from eagerflow.vision.models.maxvit import MaxVit, MaxVit_T_Weights, maxvit_t
from eagerflow.vision.models.mnasnet import *
from eagerflow.vision.models.mobilenet import *
from eagerflow.vision.models.mobilenetv2 import *
from eagerflow.vision.models.regnet import *
from eagerflow.vision.models.resnet import *
from eagerflow.vision.models.shufflenetv2 import (
    ShuffleNet_V2_X0_5_Weights,
    ShuffleNet_V2_X1_0_Weights,
    ShuffleNet_V2_X1_5_Weights,
    ShuffleNet_V2_X2_0_Weights,
    ShuffleNetV2,
    shufflenet_v2_x0_5,
    shufflenet_v2_x1_0,
    shufflenet_v2_x1_5,
    shufflenet_v2_x2_0,
)
from eagerflow.vision.models.squeezenet import *
from eagerflow.vision.models.swin_transformer import *
from eagerflow.vision.models.vgg import *
from eagerflow.vision.models.vision_transformer import *
