"""Op declarations, one file a family. Importing a file puts its ops in the API."""

from eagerflow._ops import activation as activation
from eagerflow._ops import arithmetic as arithmetic
from eagerflow._ops import classification as classification
from eagerflow._ops import compare as compare
from eagerflow._ops import conv as conv
from eagerflow._ops import convert as convert
from eagerflow._ops import creation as creation
from eagerflow._ops import elementwise as elementwise
from eagerflow._ops import embedding as embedding
from eagerflow._ops import generator as generator
from eagerflow._ops import loss as loss
from eagerflow._ops import matmul as matmul
from eagerflow._ops import memory as memory
from eagerflow._ops import optimizer as optimizer
from eagerflow._ops import random as random
from eagerflow._ops import reduce as reduce
from eagerflow._ops import softmax as softmax
from eagerflow._ops import sort as sort
from eagerflow._ops import statistics as statistics
from eagerflow._ops import view as view
