"""One recorded run of a model, and how to make one."""

from __future__ import annotations

import inspect
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from eagerflow._core.cache import Recent
from eagerflow._core.mode import current_mode, switched
from eagerflow._core.values.spec import CACHE_SIZE, Size
from eagerflow._core.values.tensor import Tensor
from eagerflow._graph.replay import Replay
from eagerflow.fx.graph import Graph, Node
from eagerflow.fx.graph_module import GraphModule
from eagerflow.jit._calls import guard
from eagerflow.jit._recorder import PLAIN, Recorder
from eagerflow.nn import Module
from eagerflow.nn.modules._snapshot import Snapshot
from eagerflow.nn.parameter import is_lazy
from eagerflow.random import fork_rng
from eagerflow.utils._pytree import SUPPORTED_NODES, TreeSpec, _get_node_type, tree_flatten, tree_map_only

spec_of = attrgetter("_ef_memory.spec")
OPAQUE = "\0"  # in a form, before an object that may hold anything


def form_of(value: Any, tensors: list[Tensor]) -> str:
    """All of some arguments but their tensors, which are added to the list. A dict goes by its keys."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return "Tensor"
    if isinstance(value, PLAIN):
        return repr(value)
    if _get_node_type(value) in (tuple, list, namedtuple, Size):
        return f"({', '.join([form_of(each, tensors) for each in value])})"
    if type(value) in (dict, OrderedDict):
        items = [f"{key!r}: {form_of(value[key], tensors)}" for key in sorted(value, key=repr)]
        return f"{{{', '.join(items)}}}"
    if (node := SUPPORTED_NODES.get(_get_node_type(value))) is not None:
        children, context = node.flatten_fn(value)
        return f"{type(value).__name__}{form_of(children, tensors)}{context!r}"
    return OPAQUE + type(value).__name__


def tensors_of(arguments: Any) -> list[Tensor]:
    return [each for each in tree_flatten(arguments)[0] if isinstance(each, Tensor)]


def inputs_of(arguments: Any) -> list[Tensor]:
    """`tensors_of`, in the order in which a program takes them."""
    inputs: list[Tensor] = []
    form_of(arguments, inputs)
    return inputs


def copied(arguments: Any) -> Any:
    """With a tensor of its own in each place, also where one was given twice."""
    return tree_map_only(Tensor, lambda each: each.clone(), arguments)


@dataclass(eq=False)
class Program:
    """`graph` takes the tensors of arguments of this `form`, and gives the leaves of `result`.

    It reads `constants` by their names, and a module's tensors by their paths. `written` are the nodes of
    those that it changes. `autocast` was on around it. It `fuses` its ops if it gives only tensors.
    """

    graph: Graph
    form: str
    result: TreeSpec
    constants: dict[str, Tensor]
    written: list[str]
    fuses: bool
    autocast: Any
    obstacle: str | None = None

    @property
    def names(self) -> list[str]:
        """Of the tensors that `run` takes before the inputs."""
        return [node.target for node in self.graph.find_nodes(op="get_attr")]

    @property
    def python_calls(self) -> str | None:
        """Says which of the user's Python it keeps, if any."""
        kept = (node.meta["python"] for node in self.graph.nodes if "python" in node.meta)
        return next((f"it applies the autograd.Function {name}" for name in kept), None)

    @cached_property
    def lifted(self) -> GraphModule:
        """The graph as a function of all its tensors."""
        graph = Graph()
        copies: dict[Node, Any] = {node: graph.placeholder(node.name) for node in self._sources()}
        graph.output(graph.graph_copy(self.graph, copies))
        return GraphModule({}, graph)

    def _sources(self) -> list[Node]:
        return self.graph.find_nodes(op="get_attr") + self.graph.find_nodes(op="placeholder")

    @cached_property
    def run(self) -> Callable[..., tuple[Any, ...]]:
        """Where it raises a `GuardError`, it has written nothing."""
        plain = self.lifted.forward
        function = Replay(plain) if self.fuses else plain
        if self.written and self.graph.find_nodes(op="call_function", target=guard):
            return _tried_first(plain, function, [node.name in self.written for node in self._sources()])
        return function

    @cached_property
    def assemble(self) -> Callable[[tuple[Any, ...]], Any]:
        if self.result.is_leaf():
            return lambda leaves: leaves[0]
        is_flat = self.result.type is tuple and all(each.is_leaf() for each in self.result.children_specs)
        return tuple if is_flat else self.result.unflatten

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def _tried_first(
    trial: Callable[..., Any], function: Callable[..., Any], is_written: Sequence[bool]
) -> Callable[..., Any]:
    """Tensors of new specs pass the guards on copies."""
    passed = Recent(CACHE_SIZE)

    def run(*tensors: Tensor) -> Any:
        if not passed.get(specs := tuple(map(spec_of, tensors))):
            with switched(grad_enabled=False), fork_rng():
                trial(*(each.clone() if written else each for each, written in zip(tensors, is_written)))
            passed.put(specs, True)
        return function(*tensors)

    return run


def parameters_of(model: Any) -> list[inspect.Parameter]:
    try:
        return list(
            inspect.signature(model.forward if isinstance(model, Module) else model).parameters.values()
        )
    except ValueError:  # a built-in may have no signature
        return []


def positional_names(model: Any, count: int) -> list[str]:
    names = [each.name for each in parameters_of(model) if each.kind < each.VAR_POSITIONAL][:count]
    return names + [f"args_{at}" for at in range(count - len(names))]


def in_order(model: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords in the order of the parameters."""
    return {each.name: kwargs[each.name] for each in parameters_of(model) if each.name in kwargs} | dict(
        kwargs
    )


def input_names(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[int, str]:
    """By the tensors' ids, in the order of the arguments."""
    names: dict[int, str] = {}
    for name, value in (*zip(positional_names(model, len(args)), args), *kwargs.items()):
        tensors = tensors_of(value)
        names |= {id(each): name if each is value else f"{name}_{at}" for at, each in enumerate(tensors)}
    return names


def state_of(root: Module | None) -> dict[str, Tensor]:
    return {} if root is None else dict((*root.named_parameters(), *root.named_buffers()))


@contextmanager
def with_flags(flags: Mapping[Module, bool]) -> Iterator[None]:
    """In a block, each of these modules is in training mode or not."""
    changed = [module for module, flag in flags.items() if module.training != flag]
    try:
        for module in changed:
            module.training = flags[module]
        yield
    finally:
        for module in changed:
            module.training = not flags[module]


@contextmanager
def left_as_found(root: Any, values: bool = False) -> Iterator[None]:
    """Afterwards a module's attributes are as before, and the random stream has not moved."""
    snapshot = Snapshot([root], values)
    try:
        with fork_rng():
            yield
    finally:
        snapshot.restore()


def recorder_for(root: Module | None) -> Recorder:
    state = state_of(root)
    if lazy := [path for path, each in state.items() if is_lazy(each)]:
        raise RuntimeError(f"the lazy parameter {lazy[0]} has no shape yet; call the model once first")
    modules = () if root is None else root.named_modules()
    return Recorder(
        {id(each): path for path, each in state.items()}, {id(each): path for path, each in modules}
    )


def record(model: Any, root: Module | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
    """Run `model`, which uses the tensors of `root`, and leave no mark of that."""
    if not current_mode().grad_enabled:
        try:  # with gradients on, the blocks in which the model turns them off can be told
            with switched(grad_enabled=True, inference=False):
                return record(model, root, args, kwargs)
        except RuntimeError:
            pass  # it may only run without them
    recorder, (args, kwargs) = recorder_for(root), copied((args, kwargs))
    inputs: list[Tensor] = []
    form, names = form_of((args, kwargs), inputs), input_names(model, args, kwargs)
    if OPAQUE in form:
        recorder.refuse("an argument is not made of tensors, numbers, strings, tuples, lists and dicts")
    versions = {recorder.add_input(each, names[id(each)]): each._version for each in inputs}
    with left_as_found(root):
        members = _members(root)
        try:
            with recorder.recording():
                leaves, result = tree_flatten(model(*args, **kwargs))
        finally:
            recorder.undo_writes()
        for table, name, tensor in members:
            if table.get(name) is not tensor and recorder.has_used(tensor):
                recorder.refuse(f"it reads the tensor {name} and assigns another; write it with copy_()")
    for kind in {type(each) for each in leaves if not isinstance(each, (Tensor, *PLAIN))}:
        recorder.refuse(f"it returns a {kind.__name__}")
    outputs = recorder.argument(leaves)
    fuses = all(isinstance(each, Tensor) for each in leaves)
    fuses &= not recorder.graph.find_nodes(op="call_method", target="storage_offset")  # a spec has none
    del leaves
    written = [
        node.name for (node, version), each in zip(versions.items(), inputs) if each._version != version
    ]
    constants, state = {}, state_of(root)
    for each in recorder.outsiders:
        alive, is_written = each.tensor(), recorder.is_written(each)
        if each.node.target not in state:
            constants[each.node.target] = each.alias if alive is None else alive
        if alive is None and not (each.is_new or is_written):
            recorder.refuse("it uses a tensor that no tensor function of its thread made")
        if alive is None or each.is_new:
            _copy_for_each_run(each.node, outputs)
        elif is_written:
            written.append(each.node.name)
    recorder.finish(outputs)
    reads = sorted(recorder.graph.find_nodes(op="get_attr"), key=lambda each: _rank(state.get(each.target)))
    for node in reversed(reads):
        next(iter(recorder.graph.nodes)).prepend(node)
    autocast = current_mode().autocast and current_mode().autocast.halves
    return Program(recorder.graph, form, result, constants, written, fuses, autocast, recorder.obstacle)


def _rank(tensor: Tensor | None) -> int:
    """Parameters come first, then buffers, then constants."""
    return 2 if tensor is None else 0 if tensor._ef_is_parameter else 1


def _members(root: Module | None) -> list[tuple[dict[str, Any], str, Tensor]]:
    modules = () if root is None else root.modules()
    tables = [table for each in modules for table in (vars(each), each._parameters, each._buffers)]
    return [
        (table, name, each) for table in tables for name, each in table.items() if isinstance(each, Tensor)
    ]


def _copy_for_each_run(node: Node, outputs: list[Any]) -> None:
    with node.graph.inserting_after(node):
        copy = node.graph.call_method("clone", (node,))
    node.replace_all_uses_with(copy, lambda user: user is not copy)
    outputs[:] = [copy if each is node else each for each in outputs]
