"""The class that declarations hang Tensor's methods on. Its stub lists them."""


class TensorMethods:
    __slots__ = ()
