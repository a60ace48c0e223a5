"""The double's `cupy.ndarray`: NumPy's numbers, under CuPy's refusal to mix with the host's arrays."""

import numpy as np

from tests.cuda.memory import MemoryPointer, Violation, heap

# The ufuncs for which CuPy has each method.
UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}
_PROPERTIES = {"shape", "dtype", "strides", "ndim", "size", "nbytes", "itemsize", "T", "mT", "real", "imag"}


def _unwrapped(value):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return {key: _unwrapped(each) for key, each in value.items()} if type(value) is dict else value


def _key(key):
    """Indices alone may come from the host."""
    parts = key if type(key) is tuple else (key,)
    return tuple(each._host if isinstance(each, ndarray) else each for each in parts)


def _wrapped(value):
    if isinstance(value, (tuple, list)):
        return tuple(map(_wrapped, value))
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if isinstance(value.base, np.ndarray) and value.base.ctypes.data in heap.blocks:
        result = object.__new__(ndarray)
        result._host = value
        result.data = MemoryPointer(value.base, value.ctypes.data - value.base.ctypes.data)
        return result
    result = ndarray(value.shape, value.dtype)
    result._host[...] = value
    return result


def _call(function, arguments, keywords):
    return _wrapped(function(*_unwrapped(arguments), **_unwrapped(keywords)))


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.data = memptr or heap.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        try:
            self._host = np.ndarray(shape, dtype, self.data.mem, self.data._offset, strides)
        except (TypeError, ValueError) as error:
            raise Violation(f"an array runs past its allocation: {error}") from None

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if method != "__call__" and ufunc.__name__ not in UFUNC_METHODS.get(method, ()):
            raise NotImplementedError(f"`{ufunc.__name__}.{method}` is not supported yet")
        if "where" in keywords:
            raise TypeError("Wrong arguments: where")
        if method == "at":
            return ufunc.at(inputs[0]._host, _key(inputs[1]), _unwrapped(inputs[2]))
        return _call(getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function, types, arguments, keywords):
        if function is np.asarray and isinstance(arguments[0], np.ndarray):  # by `like=`
            return _wrapped(arguments[0])
        if np.ndarray in types:
            return NotImplemented
        return _call(function, arguments, keywords)

    def __getattr__(self, name):
        if name in _PROPERTIES:
            found = getattr(self._host, name)
            return _wrapped(found) if isinstance(found, np.ndarray) else found
        if name.startswith("_") or name in ("ctypes", "flat", "tobytes", "base"):
            raise AttributeError(name)
        method = getattr(self._host, name)
        return lambda *arguments, **keywords: _call(method, arguments, keywords)

    def take(self, indices, axis=None):
        return _wrapped(self._host.take(*_key(indices), axis))

    def __getitem__(self, key):
        key = _key(key)
        return _wrapped(self._host[key if any(each is ... for each in key) else (*key, ...)])

    def __setitem__(self, key, value):
        self._host[_key(key)] = _unwrapped(value)

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def __int__(self):
        return int(self._host)

    def __float__(self):
        return float(self._host)

    def __str__(self):
        return str(self._host)

    def get(self):
        return self._host.copy()

    @property
    def device(self):
        return type("Device", (), {"id": 0})

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "data": (self.data.ptr, False), "owner": self}
