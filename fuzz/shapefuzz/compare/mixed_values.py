"""Finds the nodes at which the rows of a batch first affect each other."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, attribute
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.values import Batch
from shapefuzz.compare.controls import fed_operands, is_sensitive
from shapefuzz.compare.rows import batch_size, possible_layouts, take_rows, with_rows
from shapefuzz.compare.tolerance import EXACT, Tolerance, beyond
from shapefuzz.model.tracing import Tracer, arrays_of, run_alone
from shapefuzz.model.variant import Variant


class _Traces(NamedTuple):
    """Every value on the way to an output, under four batches that are made of the same samples."""

    real: dict[str, Array]
    # Nothing but copies of one row.
    copies: dict[str, Array]
    # That row is replaced by its neighbour.
    replaced: dict[str, Array]
    # Each row has moved up by one place.
    rotated: dict[str, Array]


class MixedValues:
    """Tells for each inner value whether it is mixed: whether one sample's part of it depends on other samples.

    It need not know where a value holds the batch. It traces the model on four batches, and sees which elements move.
    """

    def __init__(self, variant: Variant, batch: Batch, feed: Feed, row: int, output: str, tolerance: Tolerance) -> None:
        self._variant, self._row, self._tolerance = variant, row, tolerance
        self._size = size = batch_size(feed, batch.inputs)
        self._known: dict[str, bool] = {}
        tracer = Tracer(variant, [output], only_fed=True)

        def trace(rows: Sequence[int]) -> dict[str, Array]:
            made = with_rows(feed, batch.inputs, rows)
            return arrays_of(tracer(made, data=True) or tracer(made, data=True, optimise=True) or {})

        replaced = [(row + 1) % size if place == row else place for place in range(size)]
        self._traces = _Traces(
            real=trace(range(size)),
            copies=trace([row] * size),
            replaced=trace(replaced),
            rotated=trace([*range(1, size), 0]),
        )

    def has(self, name: str) -> bool:
        """Whether a value came back whole in every trace."""
        return all(name in trace for trace in self._traces)

    def is_mixed(self, name: str) -> bool:
        """Whether the traces show that a value is mixed. False for one that did not come back whole."""
        if name not in self._known:
            self._known[name] = self.has(name) and self._is_mixed(*(trace[name] for trace in self._traces))
        return self._known[name]

    def follows_other_rows(self, name: str) -> bool:
        """Whether some element of a value depends on two samples, and not merely on its sample's place."""
        if not self.is_mixed(name):
            return False
        real, copies, replaced, _ = (trace[name] for trace in self._traces)
        if not real.shape == copies.shape == replaced.shape:
            return False
        return self._follows_two_rows(real, copies, replaced)

    def _follows_two_rows(self, real: Array, copies: Array, replaced: Array) -> bool:
        # An element of the row does not move among copies. An element of another row does not when the row is replaced.
        return bool((beyond(real, copies, self._tolerance) & beyond(real, replaced, self._tolerance)).any())

    def first_mixed_before(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """Return the first node on the way to this one whose floats are mixed.

        The mixing may fade below the tolerance for some nodes, until a normalisation makes it large again.
        """
        upstream = self._variant.graph.ancestors(node.input)
        for earlier in self._variant.graph.nodes.values():
            for name in upstream.intersection(earlier.output):
                if self.has(name) and self._traces.real[name].dtype.kind == "f" and self.is_mixed(name):
                    return earlier
        return None

    def _is_mixed(self, real: Array, copies: Array, replaced: Array, rotated: Array) -> bool:
        """Whether a value, as the four traces have it, depends on more than one row or on the rows' order."""
        if real.dtype == object:
            return False
        if not real.shape == copies.shape == replaced.shape == rotated.shape:
            return real.shape != rotated.shape  # other samples may give another shape, but their order may not
        tolerance = self._tolerance
        # The batch's maximum follows only one row, but it stays put wherever that row stands.
        is_pooled = np.array_equal(real, rotated) and beyond(copies, replaced, tolerance).any()
        # The same rows in another order must give the same numbers, wherever those stand.
        follows_places = beyond(np.sort(real, None), np.sort(rotated, None), tolerance)
        return bool(self._follows_two_rows(real, copies, replaced) or is_pooled or follows_places.any())

    def vanishes_without_rounding(self, node: onnx.NodeProto) -> bool:
        """Whether a node treats all rows alike once its operands are exact copies of the row.

        A kernel that takes rows in blocks rounds the same sample differently in different places, and a sensitive
        node can make much of that.
        """
        operands = fed_operands(self._variant, node)
        if not is_sensitive(node) or not all(map(self.has, (*operands, *filter(None, node.output)))):
            return False
        exact = {name: self._exact_copies(name) for name in operands}
        if not any(EXACT.differ(exact[name], self._traces.copies[name]) for name in operands):
            return False
        results = run_alone(self._variant, node, exact)
        return bool(results) and all(self._copies_of_the_row(name, like) is not None for name, like in results.items())

    def _exact_copies(self, name: str) -> Array:
        """Return a value under the batch of copies, with the very same digits in every row if that can be made.

        A node that is given these cannot owe a difference between its rows to earlier rounding.
        """
        rounded = self._traces.copies[name]
        exact = self._copies_of_the_row(name, rounded)
        return rounded if exact is None else exact

    def _copies_of_the_row(self, name: str, like: Array) -> Array | None:
        """Return the real batch's value with the copied row in every place, if that is close to `like`.

        Where the value holds the batch is not known, so each possible layout is tried.
        """
        real = self._traces.real[name]
        for layout in possible_layouts(real.shape, self._size):
            repeated = take_rows(real, layout, self._size, [self._row] * self._size)
            if not self._tolerance.differ(repeated, like):
                return repeated
        return None

    def rearranging_origin(self, node: onnx.NodeProto) -> str | None:
        """The Reshape or Transpose that brings the rows to a node, seen through whatever keeps the shape."""
        real, copies = self._traces.real, self._traces.copies
        pending = deque(name for name in node.input if self.has(name) and not np.array_equal(real[name], copies[name]))
        seen = set(pending)
        while pending:
            value = pending.popleft()
            maker = self._variant.graph.producer.get(value)
            # A Transpose that leaves the first axis in place is taken not to move the rows.
            if maker is None or (maker.op_type == "Transpose" and attribute(maker, "perm", [None])[0] == 0):
                continue
            if has_trait(maker, "rearranges"):
                return maker.name
            alike = [name for name in maker.input if name in real and real[name].shape == real[value].shape]
            pending.extend(name for name in alike if name not in seen)
            seen.update(alike)
        return None
