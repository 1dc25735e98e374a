"""How a model is fed in pieces: which inputs are cut, and which output comes back as which input."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.flow import uses_of
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import SHAPE_READERS, Graph
from hypothesis_onnx.model.signature import Axis, Port, port_of
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Size
from shapefuzz.checks import sequences

# For the operators that carry a state: the place of the first one among the inputs, and among the outputs.
_CARRIERS = {"LSTM": (5, 1), "GRU": (5, 1), "RNN": (5, 1), "Scan": (0, 0), "Loop": (2, 0)}
_CARRIERS |= {"Attention": (4, 1), "QAttention": (8, 1), "MultiHeadAttention": (6, 1), "GroupQueryAttention": (3, 1)}
_SIGNAL_OPS = {"Conv", "ConvInteger", "QLinearConv", "STFT", "DFT"}
_STATE = re.compile(r"state|cache|past|prev|buf|hist|(?<![a-z])[hc](_?in|_?0|x)?(?![a-z])", re.IGNORECASE)
_DIRECTION = re.compile("past|present|prev|next|old|new|updated|in|out|input|output|init|final")
_WHOLE_CACHE = re.compile(r"present|total|\+", re.IGNORECASE)
_COUNTER = re.compile(r"position|offset|start_?pos|(past|cache)_?(seq(uence)?_?)?len", re.IGNORECASE)
# Every usual stride divides it.
_LONG = 2**12 * 3**3 * 5**3 * 7**2

# None stands for a size that is not known.
_Shape = tuple["Size | None", ...]


@dataclass(frozen=True)
class Stream:
    # The inputs that are cut, each with its axis. None is, if the model carries nothing from call to call.
    cut: dict[str, int] = field(default_factory=dict)
    # Each way to read which output comes back as an input, the likeliest first.
    pairings: list[dict[str, str]] = field(default_factory=list)
    # The carried inputs that grow, each with its axis.
    caches: dict[str, int] = field(default_factory=dict)
    # The caches whose output holds the new steps alone, for the caller to append.
    appended: list[str] = field(default_factory=list)
    # The value that marks a real position in each mask, and the masks that cover the cache as well.
    masks: dict[str, int] = field(default_factory=dict)
    totals: list[str] = field(default_factory=list)
    positions: list[str] = field(default_factory=list)
    # Single numbers that say how many steps came before.
    counters: list[str] = field(default_factory=list)
    # The flag of a merged decoder, with the value that makes it read the cache.
    switches: dict[str, bool] = field(default_factory=dict)
    # Pieces are multiples of this, so that every stride stays in step.
    hop: int = 1
    # Otherwise the pieces need not be meant to equal the whole.
    is_decoder: bool = False
    # An input that may have to change from call to call, in a way that is not known.
    unclear: str | None = None
    # An output that is declared to hold one step, however many it does hold.
    single_step: str | None = None

    @classmethod
    def of(cls, graph: Graph, space: Space, analysis: Analysis) -> "Stream":
        dims = sequences.sequence_dims(space)
        if dims and len(space.inputs) > 1 and len(graph.model.graph.output) > 1:
            reader = _Reader(graph, space, analysis)
            return next(filter(None, map(reader.stream, dims)), cls())
        return cls()


def _stem(name: str) -> tuple[str, ...]:
    """A name without the words that say which way it goes, so that past_key_values.0.key meets present.0.key."""
    words = re.findall(r"[a-z]+|\d+", name.lower().replace("key_values", "").replace("key_value", ""))
    return tuple(word for word in words if not _DIRECTION.fullmatch(word))


def _carried_to(node: onnx.NodeProto, place: int) -> str | None:
    """The output in which a node returns the state that it takes at a place."""
    first, returned = _CARRIERS.get(node.op_type, (place + 1, 0))
    return next(iter(node.output[returned + place - first :]), None) if place >= first else None


class _Reader:
    def __init__(self, graph: Graph, space: Space, analysis: Analysis) -> None:
        self._graph, self._space = graph, space
        self._outputs = {port.name: port for port in map(port_of, graph.model.graph.output)}
        self._variables = {axis: space.size(label) for axis, label in space.labels.items()}
        self._paths = analysis.paths
        self._ports = {port.name: port for port in sequences.tensors_of(space)}

    def _shapes(self, value: str) -> list[_Shape]:
        """One for each way through the graph on which it is known."""
        tensors = (path.tensors.get(value) for path in self._paths)
        known = (tensor.shape for tensor in tensors if tensor and tensor.shape is not None)
        return [tuple(self._free(size) for size in shape) for shape in known]

    def _free(self, size: Size) -> "Size | None":
        try:
            return None if sizes.has_unknown(size) else self._space.free(size)
        except sizes.TooComplexError:
            return None

    def _follows(self, value: str, dim: str) -> bool:
        return any(size and dim in sizes.variables(size) for shape in self._shapes(value) for size in shape)

    def _changed_axes(self, name: str, output: str, dim: str) -> set[int] | None:
        """The axes on which an output may outgrow an input that it can stand for; None if it cannot."""
        port, result = self._ports[name], self._outputs[output]
        own = [self._variables.get(Axis(name, axis), size) for axis, size in enumerate(port.shape or ())]
        declared = [tuple(size if isinstance(size, int) else None for size in result.shape)] if result.shape else []
        if result.element_type != port.element_type or result.container != "tensor":
            return None
        fits = []
        for shape in self._shapes(output) or declared or [(None,) * len(own)]:
            changed = {axis: size for axis, size in enumerate(shape[: len(own)]) if size not in (None, own[axis])}
            # A state may be cut to the length of a short piece, and a cache grows with it.
            follows = all(size and dim in sizes.variables(size) for size in changed.values())
            is_bounded = all(not isinstance(own[a], int) or _when_long(s or 0) == own[a] for a, s in changed.items())
            if len(shape) == len(own) and len(changed) <= 1 and follows and is_bounded:
                fits.append({axis for axis in changed if not isinstance(own[axis], int)})
        return set().union(*fits) if fits else None

    def _onward(self, value: str) -> Iterator[str]:
        yield from self._graph.aliases.get(value, ())
        for node, place in self._graph.consumers.get(value, ()):
            if carried := _carried_to(node, place):
                yield carried
            elif node.op_type not in SHAPE_READERS:
                yield from node.output

    def _nearest(self, name: str, dim: str) -> list[tuple[int, str]]:
        """The outputs that can stand for an input and are made from it in the fewest steps, with those steps."""
        seen, level, steps = {name}, {name}, 0
        while level:
            found = [out for out in self._outputs if out in level and self._changed_axes(name, out, dim) is not None]
            if found:
                return [(steps, output) for output in found]
            level = {onward for value in level for onward in self._onward(value) if onward} - seen
            seen, steps = seen | level, steps + 1
        return []

    def _pairings(self, names: list[str], dim: str, is_merged: bool) -> list[dict[str, str]]:
        """The graph decides, and names fill its gaps. Then the other way round, since any reading may clear a model."""
        stems = {_stem(output): output for output in self._outputs}
        named = [(name, stems[_stem(name)]) for name in names if _stem(name) in stems]
        named = [pair for pair in named if self._changed_axes(*pair, dim) is not None]
        ranked = [
            (steps, (name, out) not in named, name, out) for name in names for steps, out in self._nearest(name, dim)
        ]
        linked = [(name, output) for *_, name, output in sorted(ranked, key=lambda entry: entry[:2])]
        linked = [pair for pair in linked if pair in named or not self._is_context(*pair, dim)]
        # An encoder's cache is made on the first call from another input, so only its shape and its order tell.
        alike = [
            (name, out)
            for name in names * is_merged
            for out in self._outputs
            if self._changed_axes(name, out, dim) == set()
        ]
        alike = [pair for pair in alike if len(self._ports[pair[0]].shape or ()) > 3]
        stateful = [pair for pair in linked if self._is_state(pair[0], dim)]
        unread = [name for name in names if _STATE.search(name) and not self._graph.consumers.get(name)]
        lost = [(name, out) for name in unread for out in self._outputs if self._changed_axes(name, out, dim) == set()]
        if not (stateful or lost) and not any(_STATE.search(name) or _stem(name) != (name,) for name, _ in named):
            return []
        pairings = [_matched(pairs + lost) for pairs in (linked + named + alike, named + stateful + alike)]
        return [pairs for place, pairs in enumerate(pairings) if pairs and pairs not in pairings[:place]]

    def _is_context(self, name: str, output: str, dim: str) -> bool:
        """An encoder's result has the shape of the decoder's, but for its length. Unlike a cache, nothing joins it."""
        uses = uses_of(name, self._graph)
        is_joined = any(use.node.op_type == "Concat" or _carried_to(use.node, use.position) for use in uses)
        return bool(self._changed_axes(name, output, dim)) and not is_joined

    def _is_state(self, name: str, dim: str) -> bool:
        """It is named like one, starts a recurrence, or is joined to the input along the sequence."""
        for use in uses_of(name, self._graph):
            node = use.node
            if _carried_to(node, use.position):
                return True
            if node.op_type == "Concat" and self._follows(node.output[0], dim):
                return not self._follows(use.operand(use.position), dim) or bool(_STATE.search(name))
        return bool(_STATE.search(name))

    def _switches(self) -> dict[str, bool]:
        """Flags that choose between a branch that reads a cache and one that does not."""
        graph, caches = self._graph, sequences.cache_axes(self._space)
        flags = [name for name, port in self._ports.items() if port.type_name == "bool" and port.fixed_count == 1]
        found = {}
        for name, use in ((flag, use) for flag in flags for use in uses_of(flag, graph) if use.node.op_type == "If"):
            readers = (
                node for cache in caches for node, _ in graph.consumers.get(cache, ()) if node.op_type != "Shape"
            )
            branches = {held for node in readers for holder, held in graph.scope[node.name] if holder == use.node.name}
            if len(branches) == 1:
                found[name] = "then_branch" in branches
        return found

    def _hop(self, dim: str) -> int:
        found = {size for path in self._paths for tensor in path.tensors.values() for size in tensor.shape or ()}
        lengths = [size for size in map(self._free, found) if size and sizes.variables(size) == {dim}]
        gains = [sizes.evaluate(size, {dim: 2 * _LONG}) - sizes.evaluate(size, {dim: _LONG}) for size in lengths]
        return max([1, *(round(_LONG / gain) for gain in gains if gain > 0)])

    def _single_step(self, dim: str) -> str | None:
        for name, port in self._outputs.items():
            for shape in self._shapes(name):
                if (1, sizes.variable(dim)) in zip(port.shape or (), shape, strict=False):
                    return name
        return None

    def stream(self, dim: str) -> Stream | None:
        space, cut = self._space, sequences.along(self._space, dim)
        totals, switches = sequences.total_masks(space), self._switches()
        others = [name for name in self._ports if name not in (*cut, *totals, *switches)]
        if not (pairings := self._pairings(others, dim, bool(switches))):
            return None
        known = sequences.cache_axes(space)
        grown = {name: axis for name, out in pairings[0].items() for axis in self._changed_axes(name, out, dim) or ()}
        caches = {name: known[name] for name in pairings[0] if name in known} | grown
        left = [self._ports[name] for name in others if name not in pairings[0]]
        counters = [port.name for port in left if _is_number(port) and _COUNTER.search(port.name)]
        unclear = [port.name for port in left if port.name not in counters and self._may_change(port, known)]
        # The sum of such a mask is taken for the length so far, which one for the new steps alone cannot give.
        unclear += [name for name in cut if caches and space.roles[name].trusted and sequences.is_mask(space, name)]
        has_tokens = bool(sequences.token_inputs(space, dim))
        ops = self._graph.ops
        has_static_cache = has_tokens and "Softmax" in ops and any(map(self._is_written_into, pairings[0].values()))
        return Stream(
            cut=cut,
            pairings=pairings,
            caches=caches,
            appended=[name for name, axis in caches.items() if self._holds_new_steps(pairings[0][name], axis, dim)],
            masks={
                name: int(not sequences.hides_with_one(space, name))
                for name in (*cut, *totals)
                if sequences.is_mask(space, name)
            },
            totals=totals,
            positions=[name for name in cut if sequences.is_position(space, name)],
            counters=counters,
            switches=switches,
            hop=1 if has_tokens else self._hop(dim),
            is_decoder=has_static_cache or (bool(caches) and (has_tokens or _SIGNAL_OPS.isdisjoint(ops))),
            unclear=next(iter(unclear), None),
            single_step=self._single_step(dim) if caches else None,
        )

    def _holds_new_steps(self, output: str, axis: int, dim: str) -> bool:
        """Unless it is called the whole cache: then that is the very fault."""
        declared = (self._outputs[output].shape or ())[axis : axis + 1]
        lengths = {shape[axis] for shape in self._shapes(output) if axis < len(shape)}
        is_new = lengths == {sizes.variable(dim)} or (lengths <= {None} and declared == (dim,))
        return is_new and not _WHOLE_CACHE.search(f"{output} {declared}")

    def _is_written_into(self, output: str) -> bool:
        return output in self._graph.producer and "Scatter" in self._graph.producer[output].op_type

    def _may_change(self, port: Port, caches: Mapping[str, int]) -> bool:
        """Whether an input that is neither cut nor carried may be more than a setting or a context."""
        space, kind = self._space, self._space.roles[port.name].kind
        dims = [sequences.dim_of(space, axis) for axis, _ in port.dynamic_axes()]
        if port.name in caches or None in dims:
            return True
        is_context = any(dim and space.dims[dim].kind != "batch" for dim in dims)
        if sequences.is_mask(space, port.name) or port.type_name == "bool":
            return not is_context
        return not (is_context or port.is_float or kind in ("index", "selector", "choice", "text"))


def _when_long(size: Size) -> int:
    return int(sizes.evaluate(size, dict.fromkeys(sizes.variables(size), _LONG)))


def _is_number(port: Port) -> bool:
    return not port.is_float and (port.shape or ())[1:] in ((), (1,))


def _matched(pairs: list[tuple[str, str]]) -> dict[str, str]:
    matched: dict[str, str] = {}
    for name, output in pairs:
        if name not in matched and output not in matched.values():
            matched[name] = output
    return matched
