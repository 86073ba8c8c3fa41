"""A graph with its weights on a backend: tensors in, tensors out."""

import copy
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from darkrun.model.editing import layer_index
from darkrun.model.graph import Graph
from darkrun.model.layers.heads import Region
from darkrun.model.layers.recurrent import Recurrent
from darkrun.model.weights.values import Weights
from darkrun.runtime.backend import Backend, Executable
from darkrun.runtime.program.heads import decodable_heads
from darkrun.runtime.program.lowering import FilterCache, Lowered, lower, still_valid
from darkrun.runtime.program.program import Program, Tensor
from darkrun.runtime.program.reversal import reverse
from darkrun.support.arrays import Floats, as_floats, require_finite
from darkrun.support.errors import ArgumentError, LimitError, PathLike, listed, warn
from darkrun.support.limits import MEMORY, allocating, out_of_memory
from darkrun.support.locks import ForkSafe

Self = TypeVar("Self", bound="Engine")

_KEPT_PLANS = 8  # Each holds working memory.

# Plans are made one at a time, so that no two callers pack the same weights side by side.
_planning = ForkSafe()


class _Request(NamedTuple):
    layers: tuple[int, ...]
    backward: bool = False
    wrt: int | None = None
    decoded: bool = False


@dataclass
class _Prepared:
    """What is made of a graph and one revision of its weights. Copies of an engine share it."""

    weights: Weights
    revisions: list[int]
    program: Lowered
    plans: dict[tuple[_Request, Backend], Executable] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Plans hold addresses in this process, so a deep copy or a pickle makes its own."""
        return vars(self) | {"plans": {}}


@dataclass
class _State:
    """What the recurrent layers carry from one call to the next."""

    tensors: list[Floats] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return _State, (self.tensors,)


class Engine:
    """The tensor half of ``Network``. Any number of threads may call it at once."""

    def __init__(
        self, graph: Graph, weights: Weights, backend: Backend, names: Sequence[str] = ()
    ) -> None:
        self._names = list(names)
        self.graph, self.weights, self.backend = graph, weights, backend
        self._prepared = self._prepare(weights.revisions(), {})
        self._state = _State()

    @allocating("the network")
    def _prepare(self, revisions: list[int], filters: FilterCache) -> _Prepared:
        self.weights.require_fit(self.graph)
        return _Prepared(self.weights, revisions, lower(self.graph, self.weights, filters))

    def _current(self) -> _Prepared:
        """After an edit of the weights, the layers that it touched are folded and packed again."""
        revisions, old = self.weights.revisions(), self._prepared
        if old.weights is self.weights and old.revisions == revisions:
            return old
        with _planning.lock:
            revisions, old = self.weights.revisions(), self._prepared  # Another may have done it.
            if old.weights is not self.weights:
                self._prepared = self._prepare(revisions, {})
            elif old.revisions != revisions:
                edited = {i for i, then in enumerate(old.revisions) if then != revisions[i]}
                kept = still_valid(old.program.cache, self.graph, edited)
                self._prepared = self._prepare(revisions, kept)
            return self._prepared

    @property
    def names(self) -> list[str]:
        """A name for each class. One that was given none is called by its number."""
        return [self.class_name(class_id) for class_id in range(self.graph.classes)]

    @property
    def given_names(self) -> list[str]:
        """``names``, or none if the classes only have numbers."""
        return self.names if self._names else []

    def class_name(self, class_id: int) -> str:
        return (class_id < len(self._names) and self._names[class_id]) or str(class_id)

    @property
    def program(self) -> Lowered:
        return self._current().program

    @property
    def recurrent(self) -> bool:
        """Whether a call leaves state for the next."""
        return bool(self._prepared.program.state)

    def __copy__(self: Self) -> Self:
        """A copy shares the weights and the plans, but not the recurrent state."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _state=_State(self._state.tensors))
        return twin

    @property
    def precision(self) -> str:
        """The coarsest arithmetic that ``forward`` may use."""
        return self.backend.precision

    def resize(
        self: Self,
        size: int | None = None,
        /,
        height: int | None = None,
        *,
        width: int | None = None,
    ) -> Self:
        """A new network on the same weights, for another input size. ``resize(416)`` is square."""
        prepared, resized = self._current(), copy.copy(self)
        resized.graph, resized._state = self.graph.resize(size, height, width=width), _State()
        resized._prepared = resized._prepare(prepared.revisions, prepared.program.cache)
        return resized

    def reset(self) -> None:
        """Zero the state of the recurrent layers."""
        self._state.tensors = []

    def save_weights(self, path: PathLike) -> None:
        """Write a weights file that Darknet loads with ``graph.to_cfg()``."""
        self.weights.save(self.graph, path)

    def forward(self, x: ArrayLike, *, layers: Iterable[int] | None = None) -> list[Floats]:
        """Each head's output for the NCHW batch ``x``, or the outputs of ``layers``."""
        return Run.of(self).forward(x, layers)

    @allocating("the gradient")
    def gradient(
        self,
        x: ArrayLike,
        grads: Sequence[ArrayLike],
        *,
        layers: Iterable[int] | None = None,
        wrt: int | None = None,
    ) -> Floats:
        """Take ``grads``, one for each output of ``forward``, back to the input or to ``wrt``."""
        indexes = self.layer_indexes(layers)
        at = None if wrt is None else self.layer_indexes([wrt])[0]
        for index, layer in enumerate(self.graph.layers):
            if isinstance(layer, Recurrent):
                cure = "gradients need a network without recurrent layers"
                raise self.graph.layer_error(index, "has no backward pass", cure)
        if not isinstance(grads, list | tuple) or len(grads) != len(indexes):
            cure = f"give a list of {len(indexes)}: one array for each that forward returns"
            raise ArgumentError("grads does not match the outputs", cure)
        batch, given = self._batch(x), []
        for index, grad in zip(indexes, grads, strict=True):
            what, shape = f"the gradient of layer {index}", (len(batch), *self.output_shape(index))
            values = as_floats(grad, what)
            if values.shape != shape:
                raise ArgumentError(f"{what} has the shape {values.shape}", f"give {shape}")
            require_finite(values, what)
            given.append(values.reshape(len(batch), *self.graph.layers[index].shape))
        # Small gradients would vanish in a coarser arithmetic.
        exact = replace(self.backend, precision="float32")
        (result,) = self._plan(_Request(indexes, True, at), exact)(batch, *given)
        return result if at is None else result.reshape(len(batch), *self.output_shape(at))

    def output_shape(self, index: int) -> tuple[int, ...]:
        return output_shape(self.graph, index)

    def layer_indexes(self, layers: Iterable[int] | None) -> tuple[int, ...]:
        return layer_indexes(self.graph, layers)

    def _batch(self, x: ArrayLike, *, screened: bool = False) -> Floats:
        resident = self.backend.resident(x)
        batch: Floats = as_floats(x, "the input") if resident is None else resident
        c, h, w = self.graph.input_shape
        if batch.shape[1:] != (c, h, w):
            cure = f"give [N, {c}, {h}, {w}]: batch, channels, height, width"
            if batch.ndim == 4 and batch.shape[1] == c:
                cure += f", or first call resize(width={batch.shape[3]}, height={batch.shape[2]})"
            raise ArgumentError(f"the input has the shape {list(batch.shape)}", cure)
        if resident is None and not screened:  # Else the GPU or the plan checks it.
            require_finite(batch, "the input")
        return batch

    def _plan(self, request: _Request, backend: Backend) -> Executable:
        prepared, key = self._current(), (request, backend)
        plans = prepared.plans
        if (plan := plans.get(key)) is not None:
            return plan
        with _planning.lock:
            if key not in plans:
                try:
                    plans[key] = backend.compile(*self._program_for(request, prepared.program))
                except LimitError as error:  # Backends know no files.
                    raise LimitError(error.cause, error.cure, self.graph.path) from None
                if len(plans) > _KEPT_PLANS:
                    del plans[next(iter(plans))]
            return plans[key]

    def _program_for(self, request: _Request, p: Lowered) -> tuple[Program, list[Tensor]]:
        if (wrt := request.wrt) is not None:
            p = lower(self.graph, self.weights, p.cache, apart=wrt)
        results = [p.outputs[index] for index in request.layers]
        self._warn_of_invented(p, results)
        if request.decoded:
            return replace(p, decoded=decodable_heads(self.graph)), results
        if not request.backward:
            return p, results + [p.state[tensor] for tensor in p.inputs[1:]]
        program, gradient = reverse(p, results, p.inputs[0] if wrt is None else p.outputs[wrt])
        return program, [gradient]

    def _warn_of_invented(self, program: Program, results: list[Tensor]) -> None:
        used = {program[tensor].layer for tensor in program.needed_for(results)}
        if invented := sorted(used & self.weights.invented):
            which = listed(invented) if len(invented) < 6 else f"{invented[0]} to {invented[-1]}"
            cause = f"it has no weights for layer {which}, so random ones make this result"
            warn(cause, "use only the layers before", self.weights.path)


@dataclass(frozen=True)
class Run:
    """One use of an engine, with its own share of the cores and its own recurrent state."""

    engine: Engine
    backend: Backend
    state: _State = field(default_factory=_State)

    @classmethod
    def of(cls, engine: Engine) -> "Run":
        """The engine's own run, which ``forward`` and ``detect`` continue."""
        return cls(engine, engine.backend, engine._state)

    @classmethod
    def new(cls, engine: Engine) -> "Run":
        return cls(engine, engine.backend)

    @property
    def graph(self) -> Graph:
        return self.engine.graph

    def reset(self) -> None:
        self.state.tensors = []

    def executable(self) -> Executable:
        """What ``Backend.find_candidates`` runs. On the CPU it skips the cells without a box."""
        request = _Request(self.graph.outputs, decoded=self.backend.name == "cpu")
        return self.engine._plan(request, self.backend)

    def forward(self, x: ArrayLike, layers: Iterable[int] | None = None) -> list[Floats]:
        engine, graph = self.engine, self.engine.graph
        indexes = layer_indexes(graph, layers)
        try:
            plan = engine._plan(_Request(indexes), self.backend)
            batch = engine._batch(x, screened=getattr(plan, "screens_input", False))
            if len(batch) > 1:  # The plan has counted one image's.
                each = sum(graph.layers[index].shape.size for index in indexes)
                MEMORY.check(4 * each * len(batch), "the batch's results need", graph.path)
            outputs = self._step(plan, batch) if engine.recurrent else plan(batch)
        except MemoryError:  # ``allocating`` is slow on the caches that a pass leaves.
            raise out_of_memory("the network") from None
        for place, index in enumerate(indexes):
            if isinstance(graph.layers[index], Region):
                outputs[place] = outputs[place].reshape(len(batch), *output_shape(graph, index))
        return outputs[: len(indexes)]

    def _step(self, plan: Executable, batch: Floats) -> list[Floats]:
        """Each row of the batch is a sequence of its own."""
        with self.state.lock:
            program = self.engine.program
            shapes = [(len(batch), *program[tensor].shape) for tensor in program.inputs]
            state = self.state.tensors or [np.zeros(shape, np.float32) for shape in shapes[1:]]
            if len(state[0]) != len(batch):
                cause = f"the recurrent state is for a batch of {len(state[0])}, not {len(batch)}"
                raise ArgumentError(cause, "call reset() before changing the batch size")
            outputs = plan(batch, *state)
            self.state.tensors = outputs[-len(state) :] if len(batch) else []
        return outputs


def output_shape(graph: Graph, index: int) -> tuple[int, ...]:
    """The shape in which ``forward`` gives a layer's output, without the batch."""
    layer = graph.layers[index]
    if isinstance(layer, Region):
        return (*layer.grid, layer.count, layer.entries)
    return tuple(layer.shape)


def layer_indexes(graph: Graph, layers: Iterable[int] | None) -> tuple[int, ...]:
    """``layers`` checked and counted from the start. None means the graph's outputs."""
    if layers is None:
        return graph.outputs
    if not np.iterable(layers):
        raise ArgumentError(f"layers is {layers!r}", "give a list, such as [0, -1]")
    return tuple(layer_index(index, len(graph.layers), graph.path) for index in layers)


def in_float32(engine: Self) -> Self:
    """The same network at full precision. Its plans stay with ``engine``, for the next time."""
    if engine.precision == "float32":
        return engine
    engine._current()  # Else the copy would redo an edit's folding, and keep it to itself.
    exact = copy.copy(engine)
    exact.backend = replace(engine.backend, precision="float32")
    return exact
