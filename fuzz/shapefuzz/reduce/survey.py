"""What the traces of a reproducer's two feeds say about each of its values, and so about where it may be cut."""

from collections.abc import Collection

import numpy as np

from hypothesis_onnx.model.graph import SHAPE_READERS, reads
from hypothesis_onnx.ops import has_trait
from shapefuzz.reduce.reduction import Reduction

# One axis's size under the failing feed and under the passing one.
Sizes = tuple[int, int]
_INDEX_TYPES = ("int64", "int32")


def new_dim_name(failing: int, passing: int) -> str:
    """Return a name for an axis that follows no dim of the inputs, such as "size_6_or_3".

    It is made of the axis's two sizes, since a runtime takes axes of one name to be equally long.
    """
    return f"size_{failing}_or_{passing}"


class Survey:
    """The sizes of each value under the two feeds, for the reproducer that was the best when the survey was made."""

    def __init__(self, reduction: Reduction) -> None:
        self._best = reduction.best
        self._variant = reduction.variant
        self._traces = reduction.traces()
        self._below_protected = reduction.below_protected()
        # With no known cause, a tensor that stopped following its input may be the whole story.
        self._must_keep_all_dims = reduction.cause is None and reduction.symptom.kind == "error"
        cause = self._best.graph.nodes.get(reduction.cause or "")
        # The story starts at a node that finds nothing, so the sizes before it may be any.
        self._values_decide = cause is not None and has_trait(cause, "selects")
        self._varying: dict[str, set[Sizes]] = {}
        self._dim_names = self._names_of_varying_dims()
        self._inherited = self._varying_in_sources() if self._must_keep_all_dims else {}

    def sizes(self, name: str) -> list[Sizes] | None:
        """Return each axis of a value as its size under the failing feed and its size under the passing one.

        None if the value was not traced, is no tensor, or has another rank under the passing feed.
        """
        failing, passing = (trace[name].shape if name in trace else None for trace in self._traces)
        if failing is None or passing is None or len(failing) != len(passing):
            return None
        return list(zip(failing, passing, strict=True))

    def varying(self, name: str) -> set[Sizes]:
        """The sizes of those axes of a value that differ between the two feeds."""
        if name not in self._varying:
            self._varying[name] = {sizes for sizes in self.sizes(name) or () if sizes[0] != sizes[1]}
        return self._varying[name]

    def is_constant(self, name: str) -> bool:
        """Whether no input affects a value, or only sizes do that are the same in both feeds."""
        if name not in self._variant.fed_values:
            return True
        if name in self._variant.data_values or self._best.passing is None:
            return False
        failing, passing = (trace[name].data for trace in self._traces)
        return failing is not None and np.array_equal(failing, passing)

    def can_cut(self, name: str) -> bool:
        """Whether a value may become an input or a constant. What is computed from a varying size stays computed."""
        if name in self._below_protected or name not in self._best.graph.producer or self.sizes(name) is None:
            return False
        # Computed indices are part of the story: a Gather that is handed a wrong one proves nothing either.
        is_index = self._traces.failing[name].dtype in _INDEX_TYPES and self._best.passing is not None
        return (name in self._variant.data_values and not is_index) or self.is_constant(name)

    def follows_inputs(self, name: str) -> bool:
        """Whether a value can be cut, and varies just as the inputs do wherever that matters."""
        if not self.can_cut(name):
            return False
        varying = self.varying(name)
        return self._values_decide or self._inherited.get(name, set()) <= varying <= self._dim_names.keys()

    def computed_values(self) -> list[str]:
        """The traced results of the main graph's nodes, the latest first."""
        nodes = reversed(self._best.model.graph.node)
        return [name for node in nodes for name in node.output if name in self._traces.failing]

    def frontier(self, cut: Collection[str]) -> list[str]:
        """Return the values that the graph would start from if it were cut at these.

        They are those of `cut` that the outputs still need, and the inputs and weights that they still need.
        """
        graph = self._best.graph
        seen: set[str] = set()
        starts = []
        pending = self._best.outputs
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if name in cut or name not in graph.producer:
                starts.append(name)
            else:
                pending += graph.operands(name)
        return starts

    def declared_shape(self, name: str) -> list[int | str]:
        """The shape of a value as an input. An axis keeps the name of the input dim that it follows."""
        shape: list[int | str] = []
        for position, sizes in enumerate(self.sizes(name) or ()):
            namesake = self._dim_at(position, sizes)
            if sizes[0] != sizes[1]:
                shape.append(namesake or self._dim_names.get(sizes) or new_dim_name(*sizes))
            elif namesake and position == 0:  # most likely the batch, though both feeds have the same
                shape.append(namesake)
            else:
                shape.append(sizes[0])
        return shape

    def _dim_at(self, position: int, sizes: Sizes) -> str | None:
        """The name of an input's dim that stands at this position and has these sizes.

        An inner value that becomes an input declares its axis under that name.
        """
        for port in self._variant.inputs:
            axes = list(zip(port.shape or (), self.sizes(port.name) or (), strict=False))
            if position < len(axes):
                declared, own_sizes = axes[position]
                if isinstance(declared, str) and own_sizes == sizes:
                    return declared
        return None

    def _names_of_varying_dims(self) -> dict[Sizes, str]:
        """Return the name of each input dim that differs between the feeds, by its two sizes. An unnamed one is "n".

        An inner value that becomes an input declares an axis with the same two sizes under that name.
        """
        names: dict[Sizes, str] = {}
        for port in self._variant.inputs:
            for declared, sizes in zip(port.shape or (), self.sizes(port.name) or (), strict=False):
                if sizes[0] != sizes[1]:
                    names.setdefault(sizes, declared if isinstance(declared, str) else "n")
        return names

    def _varying_in_sources(self) -> dict[str, set[Sizes]]:
        """For each value that holds data, the varying sizes of the inputs that the data come from.

        A value that lacks one of them has stopped following its input, and a cut there could remove the cause.
        """
        inherited = {port.name: self.varying(port.name) for port in self._variant.inputs}
        for node in self._best.model.graph.node:
            sources = [inherited[name] for name in reads(node) if name in inherited]
            if sources and node.op_type not in SHAPE_READERS:
                inherited.update(dict.fromkeys(node.output, set().union(*sources)))
        return inherited
