"""The double's `cupy.ndarray`: NumPy's numbers, under CuPy's refusals.

Those are the few rules below, and where real CuPy is the `witness`, all that it says when it is given the
same call on arrays of the same layouts.
"""

import operator

import numpy as np

from tests.cuda.memory import MemoryPointer, Violation, heap

# The ufuncs for which CuPy has each method.
UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}
_ATOMIC = "iIlLfd"  # the dtypes of `at`; add takes float16 too
_NO_SUCH_KEYWORDS = {"where", "initial", "count", "device"}
_PROPERTIES = {"shape", "dtype", "strides", "ndim", "size", "nbytes", "itemsize", "T", "mT", "real", "imag"}
witness = None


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


def _for_witness(value):
    if isinstance(value, ndarray):
        return witness.ndarray(value.shape, value.dtype, witness.cuda.alloc(1 << 32), value.strides)
    if type(value) in (tuple, list):
        return type(value)(map(_for_witness, value))
    return {key: _for_witness(each) for key, each in value.items()} if type(value) is dict else value


def _testimony(function, *arguments, **keywords):
    return None if witness is None else function(*_for_witness(arguments), **_for_witness(keywords))


def _as_testified(result, testimony):
    """Shapes may depend on values, of which the witness has none. Dtypes are its own."""
    if isinstance(testimony, (tuple, list)):
        return tuple(map(_as_testified, result, testimony))
    if witness is None or not isinstance(testimony, witness.ndarray):
        return result
    if np.ndim(result) != testimony.ndim:
        raise Violation(f"CuPy gives shape {testimony.shape} where NumPy gives {np.shape(result)}")
    result = np.asarray(result)
    return result if result.dtype == testimony.dtype else result.astype(testimony.dtype)


def _call(function, arguments, keywords, testimony):
    if unknown := _NO_SUCH_KEYWORDS & keywords.keys():
        raise TypeError(f"Wrong arguments {unknown}")
    return _wrapped(_as_testified(function(*_unwrapped(arguments), **_unwrapped(keywords)), testimony))


def _function_of(model, function, arguments, keywords):
    """As NumPy asks an array for a function, also by `like=`."""
    result = model.__array_function__(function, (type(model),), arguments, keywords)
    if result is NotImplemented:
        raise TypeError(f"no implementation found for '{function.__name__}'")
    return result


def _without_masks(key):
    """The witness would find a mask empty, and no value would fit."""
    for part in key if type(key) is tuple else (key,):
        is_mask = isinstance(part, ndarray) and part.dtype == bool and part.ndim
        yield from _wrapped(part._host.nonzero()) if is_mask else (part,)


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
        testimony = _testimony(getattr(ufunc, method), *inputs, **keywords)
        if any(isinstance(each, (tuple, list, slice)) for each in inputs):
            return NotImplemented
        if method != "__call__" and ufunc.__name__ not in UFUNC_METHODS.get(method, ()):
            raise NotImplementedError(f"`{ufunc.__name__}.{method}` is not supported yet")
        if method == "at" and inputs[0].dtype.char not in _ATOMIC + "e" * (ufunc is np.add):
            raise TypeError(f"cupy.{ufunc.__name__}.at does not support {inputs[0].dtype}")
        return _call(getattr(ufunc, method), inputs, keywords, testimony)

    def __array_function__(self, function, types, arguments, keywords):
        testimony = _testimony(
            lambda *call: _function_of(call[0], function, *call[1:]), self, arguments, keywords
        )
        if function is np.asarray and isinstance(arguments[0], np.ndarray):  # by `like=`
            return _wrapped(np.asarray(*arguments, **keywords))
        if np.ndarray in types:
            return NotImplemented
        if function.__module__ == "numpy.fft" and (len(arguments) > 4 or "out" in keywords):
            raise TypeError(f"{function.__name__}() has no argument 'out'")
        return _call(function, arguments, keywords, testimony)

    def __getattr__(self, name):
        if name in _PROPERTIES:
            found = getattr(self._host, name)
            return _wrapped(found) if isinstance(found, np.ndarray) else found
        if name.startswith("_") or name in ("ctypes", "flat", "tobytes", "base"):
            raise AttributeError(name)
        method = getattr(self._host, name)

        def call(*arguments, **keywords):
            real = _testimony(getattr, self, name)
            return _call(method, arguments, keywords, real and _testimony(real, *arguments, **keywords))

        return call

    def __setattr__(self, name, value):
        if name in ("real", "imag"):
            _testimony(setattr, self, name, value)
            setattr(self._host, name, _unwrapped(value))
        else:
            super().__setattr__(name, value)

    def take(self, indices, axis=None):
        _testimony(lambda own, indices: own.take(indices, axis), self, indices)
        return _wrapped(self._host.take(*_key(indices), axis))

    def __getitem__(self, key):
        _testimony(operator.getitem, self, key)
        key = _key(key)
        return _wrapped(self._host[key if any(each is ... for each in key) else (*key, ...)])

    def __setitem__(self, key, value):
        _testimony(operator.setitem, self, tuple(_without_masks(key)), value)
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
