"""Convolution, pooling, batch normalisation, softmax and recurrent layers on cuDNN, bound through ctypes."""

from eagerflow._backends.cuda.cudnn import conv as conv
from eagerflow._backends.cuda.cudnn import normalization as normalization
from eagerflow._backends.cuda.cudnn import pooling as pooling
from eagerflow._backends.cuda.cudnn import rnn as rnn
from eagerflow._backends.cuda.cudnn import softmax as softmax
