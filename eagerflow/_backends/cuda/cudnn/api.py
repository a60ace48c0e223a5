"""The part of cuDNN 9's C interface that is used. The tests have a compiler hold it against the headers."""

import ctypes
import enum


class Constant(enum.IntEnum):
    """Under their names in the headers, less "CUDNN_"."""

    STATUS_NOT_SUPPORTED = 3000
    STATUS_NOT_SUPPORTED_GRAPH_PATTERN = 3001
    STATUS_NOT_SUPPORTED_SHAPE = 3002
    STATUS_NOT_SUPPORTED_DATA_TYPE = 3003
    STATUS_NOT_SUPPORTED_LAYOUT = 3004
    STATUS_NOT_SUPPORTED_ARCH_MISMATCH = 3007
    STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT = 3010
    STATUS_NOT_SUPPORTED_PADDING = 3011
    STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM = 3012
    STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
    DATA_FLOAT = 0
    DATA_DOUBLE = 1
    DATA_HALF = 2
    DATA_BFLOAT16 = 9
    DEFAULT_MATH = 0
    TENSOR_OP_MATH = 1
    FMA_MATH = 3
    TENSOR_NCHW = 0
    TENSOR_NHWC = 1
    CROSS_CORRELATION = 1
    DETERMINISTIC = 1
    PROPAGATE_NAN = 1
    POOLING_AVERAGE_COUNT_INCLUDE_PADDING = 1
    POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2
    BATCHNORM_PER_ACTIVATION = 0
    BATCHNORM_SPATIAL = 1
    SOFTMAX_ACCURATE = 1
    SOFTMAX_LOG = 2
    SOFTMAX_MODE_INSTANCE = 0
    SOFTMAX_MODE_CHANNEL = 1
    RNN_ALGO_STANDARD = 0
    RNN_RELU = 0
    RNN_TANH = 1
    LSTM = 2
    GRU = 3
    RNN_NO_BIAS = 0
    RNN_DOUBLE_BIAS = 2
    UNIDIRECTIONAL = 0
    BIDIRECTIONAL = 1
    LINEAR_INPUT = 0
    RNN_PADDED_IO_DISABLED = 0
    RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED = 1
    FWD_MODE_INFERENCE = 0
    FWD_MODE_TRAINING = 1
    WGRAD_MODE_ADD = 0


# The statuses that blame the call. The other "not supported" ones blame the driver, the GPU or the install.
DECLINES = frozenset(each for each in Constant if each.name.startswith("STATUS_NOT_SUPPORTED")) - {
    Constant.STATUS_NOT_SUPPORTED_ARCH_MISMATCH
}


class Performance(ctypes.Structure):
    """`cudnnConvolutionFwdAlgoPerf_t`, and its two twins for the gradients."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


_OBJECTS = ("Tensor", "Filter", "Convolution", "Pooling", "Dropout", "RNN", "RNNData")
_CONVOLUTION = {
    "Convolution{}": "p p pp pp p i pz p pp",
    "GetConvolution{}Algorithm_v7": "p pppp ipp",
    "FindConvolution{}AlgorithmEx": "p pp pp p pp ipp pz",
    "GetConvolution{}WorkspaceSize": "p pppp ip",
}
SIGNATURES = {
    "Create": "p",
    "Destroy": "p",
    "SetStream": "pp",
    **{f"{verb}{kind}Descriptor": "p" for kind in _OBJECTS for verb in ("Create", "Destroy")},
    "SetTensorNdDescriptor": "p i ipp",
    "SetFilterNdDescriptor": "p ii ip",
    "SetConvolutionNdDescriptor": "p ippp ii",
    "SetConvolutionGroupCount": "pi",
    "SetConvolutionMathType": "pi",
    **{
        name.format(direction): signature
        for name, signature in _CONVOLUTION.items()
        for direction in ("Forward", "BackwardData", "BackwardFilter")
    },
    "SetPoolingNdDescriptor": "p ii ippp",
    "PoolingForward": "pp p pp p pp",
    "PoolingBackward": "pp p pp pp pp p pp",
    "BatchNormalizationForwardInference": "pi pp pp pp ppp pp d",
    "BatchNormalizationForwardTraining": "pi pp pp pp ppp dpp dpp",
    "BatchNormalizationBackward": "pi pppp pp pp pp pppp dpp",
    "SoftmaxForward": "pii p pp p pp",
    "SoftmaxBackward": "pii p pp pp p pp",
    "SetDropoutDescriptor": "pp f pz z",
    "SetRNNDescriptor_v8": "p iiiii iii iiii p u",
    "SetRNNDataDescriptor": "p ii iii pp",
    "GetRNNWeightSpaceSize": "ppp",
    "GetRNNWeightParams": "pp i zp i pp pp",
    "GetRNNTempSpaceSizes": "pp i p pp",
    "RNNForward": "pp i p pp pp ppp ppp zp zp zp",
    "RNNBackwardData_v8": "pp p ppp pp pppp pppp zp zp zp",
    "RNNBackwardWeights_v8": "pp i p pp pp pp zp zp zp",
}
