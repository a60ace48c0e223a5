"""The lists and dicts among a node's arguments, which change only by way of the node."""

from __future__ import annotations

from typing import Any, NoReturn

__all__ = ["immutable_dict", "immutable_list"]


def _refuse(self: Any, *arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError(
        f"an {type(self).__name__} cannot change; assign a changed copy to node.args or node.kwargs"
    )


class immutable_list(list[Any]):
    """A list that refuses every change."""

    __delitem__ = __iadd__ = __imul__ = __setitem__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> Any:
        return type(self), (list(self),)


class immutable_dict(dict[Any, Any]):
    """A dict that refuses every change."""

    __delitem__ = __ior__ = __setitem__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return type(self), (dict(self),)
