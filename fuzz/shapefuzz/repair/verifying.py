"""Holds a mended model against the original, against the original row by row, and against a reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space, shapes_of
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.sizes import evaluate
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.checks.numbers import DYNAMIC_QUANTISERS, SELECTING_OPS
from shapefuzz.core.repairs import Doubt, NoRepairError, Obstacle, Proof, Remark
from shapefuzz.model.surgery import with_outputs
from shapefuzz.model.variant import Variant
from shapefuzz.repair import rows
from shapefuzz.repair.comparing import Answer
from shapefuzz.repair.walk import Plan
from shapefuzz.runtime.outcome import Value

# A repair moves no number, so only a kernel that sums in another order may differ. A share of the usual magnitude.
_RTOL = 2e-4
_NARROW_RTOL = {TensorProto.FLOAT16: 2e-2, TensorProto.BFLOAT16: 1e-1}
# With the default patterns every row has the same mask, and rows that are mixed up would not show.
_UNEVEN_PATTERNS = ("padded", "padding", "ragged", "random")
_BATCHES = (3, 2, 5)
_MOST_INNER_VALUES = 40


@dataclass
class Verifier:
    original: Variant
    mended: Variant
    plan: Plan
    space: Space
    # The original runs on it, with each freed dim as traced.
    recipe: Recipe
    stated: StatedTolerance
    proofs: list[Remark] = field(default_factory=list)
    doubts: list[Remark] = field(default_factory=list)

    def feeds(self, sizes: Mapping[str, int]) -> Iterator[Feed]:
        recipe = self.recipe.resized(sizes)
        uneven = {
            name: each for name, role in self.space.roles.items() for each in role.usual if each in _UNEVEN_PATTERNS
        }
        yield self.space.feed(recipe)
        yield self.space.feed(recipe.refilled(uneven).reseeded(recipe.seed + 1))

    def same_numbers(self, is_stale: bool) -> None:
        """At the traced sizes, and with the other dims changed. An optimiser would fold stale shapes into the graph."""
        traced, compared = self.plan.traced, []
        others = {dim: size for dim, size in traced.point.items() if dim in self.space.dims.keys() - traced.freed}
        for sizes in ({}, dict.fromkeys(others, 1), dict.fromkeys(others, 5))[: 3 if others else 1]:
            for feed in self.feeds(sizes) if self.space.admits(self.recipe.resized(sizes)) else ():
                if (wanted := self.original.run(feed, data=True, optimise=not is_stale)).ok:
                    for name, got in self._run(feed).items():
                        self._compare(name, got, self._same_rank(name, wanted.outputs[name], got), feed)
                    compared.append(shapes_of(feed))
        if not compared:
            raise NoRepairError(Remark(Obstacle.NO_INPUT))
        self.proofs.append(Remark(Proof.SAME_NUMBERS, None, tuple(compared)))

    def _same_rank(self, name: str, wanted: Value, got: Value) -> Value:
        """A Squeeze that now names its axes keeps one of size 1 that it used to drop."""
        names_axes = any(self.original.graph.nodes[node].op_type == "Squeeze" for node in self.plan.sites)
        if not names_axes or not isinstance(wanted.data, np.ndarray) or got.shape in (None, wanted.shape):
            return wanted
        if [size for size in got.shape or () if size != 1] != [size for size in wanted.data.shape if size != 1]:
            return wanted
        declared = next(port.shape for port in self.original.outputs if port.name == name)
        if declared is None or len(declared) != len(got.shape or ()):
            self.doubts.append(
                Remark(Doubt.OTHER_RANK, None, (name, str(list(wanted.data.shape)), str(list(got.shape or ()))))
            )
        return wanted._replace(shape=got.shape, data=wanted.data.reshape(got.shape))

    def rows_alone(self) -> None:
        """Where the outputs hardly depend on the input, as with some random weights, inner values are compared."""
        batches = self._rows_that_differ()
        if not batches:
            made = {name for node in self.original.model.graph.node for name in node.output}
            made &= self.mended.graph.producer.keys()
            names = [name for name, held in self.plan.layouts.items() if rows.rows_of(held, self.plan.traced)]
            names = [name for name in names[::-1] if name in made][:: 1 + len(names) // _MOST_INNER_VALUES]
            original, mended = (each.edited(with_outputs(each.model, names)) for each in (self.original, self.mended))
            batches = replace(self, original=original, mended=mended)._rows_that_differ() if names else []
        self.proofs += [Remark(Proof.ROWS_ALONE, None, tuple(batches))] * bool(batches)
        self.doubts += [Remark(Doubt.ROWS_ALIKE)] * (not batches)

    def _rows_that_differ(self) -> list[int]:
        """The batches at which each row was right, provided that a wrong one could have shown."""
        traced = self.plan.traced
        assert traced.batch
        was, checked, differ = traced.point[traced.batch], [], False
        axes = {axis.input: axis.position for axis in self.space.axes_of(traced.batch)}
        for index, batch in enumerate([size for size in _BATCHES if size != was][:2] + [1] * (was > 1)):
            feed = list(self.feeds({traced.batch: batch}))[index % 2]
            # The original gets the row in each of its places.
            alone = [feed | {name: feed[name].take([row] * was, axes[name]) for name in axes} for row in range(batch)]
            answers = [self.original.run(each, data=True) for each in alone]
            if not all(answer.ok for answer in answers):
                continue
            for name, got in self._run(feed).items():
                singles = [answer.outputs[name] for answer in answers]
                wanted = self._stacked(name, singles, got)
                self._compare(name, got, wanted, feed, Obstacle.ROWS_DIFFER)
                differ |= wanted.data is not None and self._differ(singles[0].data, singles[-1].data)
            checked.append(batch)
        return sorted(checked) if differ else []

    def _stacked(self, name: str, singles: list[Value], got: Value) -> Value:
        """The original's answers for the rows, laid out as the mended model should give them."""
        traced, first = self.plan.traced, singles[0]
        if not all(isinstance(each.data, np.ndarray) and each.shape == first.shape for each in singles):
            return first._replace(data=None)
        was, shape = traced.point[traced.batch or ""], first.data.shape
        place = rows.rows_of(self.plan.layouts.get(name, ()), traced)
        if place and all(map(traced.is_known, self.plan.tensors[name].dims)):
            point = {**traced.point, **self.recipe.sizes}
            shape = tuple(int(evaluate(size, point)) for size in self.plan.tensors[name].dims)
            axis, outer = place.axis, int(evaluate(place.outer, point))
        elif name in self._selected:
            return first._replace(data=None)
        else:
            grown = (axis for axis, pair in enumerate(zip(shape, got.shape or (), strict=False)) if pair[0] != pair[1])
            axis, outer = next(grown, -1), 1
        if axis < 0 or shape[axis] % was or np.prod(shape) != first.data.size or not first.data.size:
            same = all(np.array_equal(each.data, first.data) for each in singles)
            return first if same else first._replace(shape=None)
        split = [each.data.reshape(*shape[:axis], outer, was, -1) for each in singles]
        data = np.stack([each.take(row % was, axis + 1) for row, each in enumerate(split)], axis + 1)
        data = data.reshape(*shape[:axis], -1, *shape[axis + 1 :])
        return first._replace(shape=data.shape, data=data)

    def like(self, answers: Sequence[Answer]) -> list[Answer]:
        """Those at whose sizes the mended model runs. It must agree with each of them, and there must be one."""
        taken = [answer for answer in answers if self.mended.run(answer.feed).ok] or list(answers)
        for _, feed, outcome in taken:
            for name, got in self._run(feed).items():
                wanted = outcome.outputs.get(name, got._replace(data=None))
                self._compare(name, got, wanted, feed, Obstacle.UNLIKE_REFERENCE)
        self.proofs += [Remark(Proof.LIKE_REFERENCE, None, tuple(shapes_of(each.feed) for each in taken))] * bool(taken)
        return taken

    def _run(self, feed: Feed) -> Mapping[str, Value]:
        outcome = self.mended.run(feed, data=True)
        if not outcome.ok:
            raise NoRepairError(Remark(Obstacle.FAILS, None, (shapes_of(feed), outcome.message or outcome.status)))
        return outcome.outputs

    def _compare(
        self, name: str, got: Value, wanted: Value, feed: Feed, obstacle: Obstacle = Obstacle.CHANGES_NUMBERS
    ) -> None:
        if not isinstance(got.data, np.ndarray) or not isinstance(wanted.data, np.ndarray):
            self.doubts.append(Remark(Doubt.NOT_COMPARED, None, (name,)))
        elif got.shape == wanted.shape and not self._differ(got.data, wanted.data):
            return
        elif name in self.original.random_values:
            self.doubts.append(Remark(Doubt.RANDOM, None, (name,)))
        elif got.shape == wanted.shape and obstacle is Obstacle.ROWS_DIFFER and self._is_quantised:
            self.doubts.append(Remark(Doubt.QUANTISED, None, (name,)))
        else:
            raise NoRepairError(Remark(obstacle, None, (name, shapes_of(feed))))

    @property
    def _selected(self) -> set[str]:
        graph = self.original.graph
        return graph.descendants(node.output[0] for node in graph.nodes.values() if node.op_type in SELECTING_OPS)

    @property
    def _is_quantised(self) -> bool:
        return not DYNAMIC_QUANTISERS.isdisjoint(self.original.graph.ops)

    def _differ(self, got: Array, wanted: Array) -> bool:
        if wanted.dtype.kind in "biuOU":
            return not np.array_equal(got, wanted)
        types = self.original.working.element_types
        rtol = max((rtol for kind, rtol in _NARROW_RTOL.items() if kind in types), default=_RTOL)
        rtol = rtol if self.stated.relative is None else self.stated.relative
        got, wanted = (array.astype(np.complex128 if array.dtype.kind == "c" else float) for array in (got, wanted))
        # Masked logits of -1e9 are left out, or they would hide every other difference.
        magnitudes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0) & (np.abs(wanted) < 1e4)])
        usual = float(np.median(magnitudes)) if magnitudes.size else 0
        return not np.allclose(got, wanted, rtol, rtol * usual + (self.stated.absolute or 1e-30), equal_nan=True)
