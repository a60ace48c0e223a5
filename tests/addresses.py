from eagerflow._core.memory.pool import address_on


def address_of(tensor):
    """Where the first element lies now. Unlike `data_ptr()`, asking moves nothing."""
    return address_on(*tensor._ef_memory.contents)
