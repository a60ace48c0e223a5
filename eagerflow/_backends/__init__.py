"""Kernels, by backend. Importing one registers its planners; none loads a library until it is asked."""

import functools

from eagerflow._backends import native as native
from eagerflow._backends import onednn as onednn
from eagerflow._backends import reference as reference
from eagerflow._core.values.device import DEVICE_TYPES, DeviceType


@functools.cache
def _cuda() -> DeviceType:
    from eagerflow._backends.cuda.runtime import CUDA

    return CUDA


@functools.cache
def _meta() -> DeviceType:
    from eagerflow._backends.meta import Meta

    return Meta()


DEVICE_TYPES.update(cuda=_cuda, meta=_meta)
