"""Which output of a model comes back as which input on the next call."""

from collections.abc import Iterator

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import SHAPE_READERS, Graph
from hypothesis_onnx.model.signature import Axis, port_of
from hypothesis_onnx.ops import carried_output
from hypothesis_onnx.semantics import names
from hypothesis_onnx.semantics.flow import uses_of
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Size

# A length that every usual stride divides.
LONG = 2**12 * 3**3 * 5**3 * 7**2
# None stands for a size that is not known.
Shape = tuple["Size | None", ...]
# An input and an output.
Pair = tuple[str, str]


class KnownShapes:
    """The shapes that the analysis found, in terms of the free dims."""

    def __init__(self, space: Space, analysis: Analysis) -> None:
        self._space, self._paths = space, analysis.paths

    def of(self, value: str) -> list[Shape]:
        """A value has one shape for each path through the graph on which it is known."""
        tensors = [path.tensors.get(value) for path in self._paths]
        return [tuple(map(self._free, tensor.shape)) for tensor in tensors if tensor and tensor.shape is not None]

    def all_sizes(self) -> set[Size]:
        shapes = {tensor.shape or () for path in self._paths for tensor in path.tensors.values()}
        return {free for size in set().union(*shapes) if (free := self._free(size)) is not None}

    def follows(self, value: str, dim: str) -> bool:
        """Return whether the shape of a value depends on this dim."""
        return any(size and dim in sizes.variables(size) for shape in self.of(value) for size in shape)

    def _free(self, size: Size) -> "Size | None":
        """Rewrite a size in terms of the free dims. Return None if it is unknown or too complex."""
        try:
            return None if sizes.has_unknown(size) else self._space.free(size)
        except sizes.TooComplexError:
            return None


class StatePairs:
    """Pairs inputs with outputs, for a model that is fed in pieces along one dim."""

    def __init__(self, graph: Graph, space: Space, shapes: KnownShapes, dim: str) -> None:
        self._graph, self._space, self._shapes, self._dim = graph, space, shapes, dim
        self._outputs = {port.name: port for port in map(port_of, graph.model.graph.output)}

    def pairings(self, inputs: list[str], is_merged: bool) -> list[dict[str, str]]:
        """Return up to two ways to pair these inputs: one that trusts the graph first, and one that trusts names first.

        Both are returned because a model is sound if either way gives the right numbers.
        """
        named = self._by_name(inputs)
        linked = self._by_graph(inputs, named)
        stateful = [(name, output) for name, output in linked if self._is_state(name)]
        # A state that nothing reads is the very fault, and only its name shows it.
        unread = [name for name in inputs if names.suggests_state(name) and not self._graph.consumers.get(name)]
        lost = self._by_shape(unread)
        has_named_state = any(names.suggests_state(name) or names.state_stem(name) != (name,) for name, _ in named)
        if not (stateful or lost or has_named_state):
            return []
        # A merged decoder makes the encoder's cache from another input, so only shape and order show its pair.
        caches = [name for name in inputs if is_merged and len(self._space.ports[name].shape or ()) > 3]
        alike = self._by_shape(caches)
        graph_first = _one_to_one(linked + named + alike + lost)
        names_first = _one_to_one(named + stateful + alike + lost)
        if names_first and names_first != graph_first:
            return [graph_first, names_first]
        return [graph_first]

    def growing_axes(self, name: str, output: str) -> set[int] | None:
        """Return the axes along which an output outgrows an input, or None if it could not be fed back as that."""
        port, result = self._space.ports[name], self._outputs[output]
        if result.element_type != port.element_type or result.container != "tensor":
            return None
        own = [
            size if isinstance(size, int) else self._space.size(self._space.labels[Axis(name, position)])
            for position, size in enumerate(port.shape or ())
        ]
        shapes = self._shapes.of(output)
        if not shapes:
            declared = result.shape or (None,) * len(own)
            shapes = [tuple(size if isinstance(size, int) else None for size in declared)]
        fitting = [axes for shape in shapes if (axes := self._growth(own, shape)) is not None]
        return set().union(*fitting) if fitting else None

    def _growth(self, own: list[Size], returned: Shape) -> set[int] | None:
        """Return the axes along which a returned shape outgrows an input's own, or None if it cannot be fed back.

        One axis at most may differ, and only by depending on the piece's length. A fixed axis does not grow: it is a
        buffer, which a short piece may leave short and a long one must fill.
        """
        if len(returned) != len(own):
            return None
        changed = {axis: size for axis, size in enumerate(returned) if size is not None and size != own[axis]}
        if len(changed) > 1:
            return None
        for axis, size in changed.items():
            if self._dim not in sizes.variables(size):
                return None
            if isinstance(own[axis], int):
                return set() if _when_long(size) == own[axis] else None
        return set(changed)

    def _by_name(self, inputs: list[str]) -> list[Pair]:
        """Pair inputs with outputs of a matching name and a fitting shape, as `past.0.key` with `present.0.key`."""
        outputs = {names.state_stem(output): output for output in self._outputs}
        pairs = [(name, outputs[names.state_stem(name)]) for name in inputs if names.state_stem(name) in outputs]
        return [pair for pair in pairs if self.growing_axes(*pair) is not None]

    def _by_shape(self, inputs: list[str]) -> list[Pair]:
        """Pair each input with every output that could be fed back as it without growing."""
        pairs = [(name, output) for name in inputs for output in self._outputs]
        return [pair for pair in pairs if self.growing_axes(*pair) == set()]

    def _by_graph(self, inputs: list[str], named: list[Pair]) -> list[Pair]:
        """Pair each input with the outputs that are made from it in the fewest steps, the nearest pairs first.

        Among equally near pairs, those in `named` come first.
        """
        steps: dict[Pair, int] = {}
        for name in inputs:
            steps |= self._nearest_outputs(name)
        ranked = sorted(steps, key=lambda pair: (steps[pair], pair not in named))
        return [pair for pair in ranked if pair in named or not self._is_context(*pair)]

    def _nearest_outputs(self, name: str) -> dict[Pair, int]:
        """Return the nearest outputs that could be fed back as this input, each with the number of steps to it."""
        seen, level, steps = {name}, {name}, 0
        while level:
            reached = [output for output in self._outputs if output in level]
            if fitting := [output for output in reached if self.growing_axes(name, output) is not None]:
                return {(name, output): steps for output in fitting}
            level = {onward for value in level for onward in self._onward(value) if onward} - seen
            seen |= level
            steps += 1
        return {}

    def _onward(self, value: str) -> Iterator[str]:
        """The values that are made from one in a single step. A carried state goes only to its own output."""
        yield from self._graph.aliases.get(value, ())
        for node, position in self._graph.consumers.get(value, ()):
            if carried := carried_output(node, position):
                yield carried
            elif node.op_type not in SHAPE_READERS:
                yield from node.output

    def _is_context(self, name: str, output: str) -> bool:
        """Return whether an input only looks like the state behind this output, as an encoder's result may.

        An encoder's result is shaped like the decoder's, but for its length. Unlike a cache, nothing joins it.
        """
        uses = uses_of(name, self._graph)
        is_joined = any(use.node.op_type == "Concat" or carried_output(use.node, use.position) for use in uses)
        return bool(self.growing_axes(name, output)) and not is_joined

    def _is_state(self, name: str) -> bool:
        """Whether an input is named like a state, starts a recurrence, or is joined to the piece along the sequence."""
        if names.suggests_state(name):
            return True
        for use in uses_of(name, self._graph):
            if carried_output(use.node, use.position):
                return True
            if use.node.op_type == "Concat" and self._shapes.follows(use.node.output[0], self._dim):
                return not self._shapes.follows(use.operand(use.position), self._dim)
        return False


def _when_long(size: Size) -> int:
    """Evaluate a size with every dim in it very long. That gives the length of a buffer once it is full."""
    return int(sizes.evaluate(size, dict.fromkeys(sizes.variables(size), LONG)))


def _one_to_one(pairs: list[Pair]) -> dict[str, str]:
    """Return an output for each input, using none twice. Where pairs compete, the earlier one wins."""
    matched: dict[str, str] = {}
    for name, output in pairs:
        if name not in matched and output not in matched.values():
            matched[name] = output
    return matched
