"""Compares a repaired model with the original, with the original row by row, and with a reference."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space, shapes_of
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import nodes_with
from hypothesis_onnx.shapes.sizes import evaluate
from shapefuzz.compare.tolerance import LEAST_MASK, Sides, StatedTolerance, precision_of, tolerance_for
from shapefuzz.core.repairs import Doubt, NoRepairError, Note, Obstacle, Verification
from shapefuzz.model.surgery import with_outputs
from shapefuzz.model.variant import Variant
from shapefuzz.repair.plans import Plan
from shapefuzz.repair.references import Answer
from shapefuzz.runtime.outcome import Value

# With the default patterns every row has the same mask, and rows that are mixed up would not show.
_UNEVEN_PATTERNS = ("padded", "padding", "ragged", "random")
# The first two of these that are not the traced batch are tried.
_BATCHES = (3, 2, 5)
# The dims that are not freed are tried at these sizes too.
_OTHER_SIZES = (1, 5)
_MOST_INNER_VALUES = 40
# NumPy's kinds of booleans, integers and strings, which have no rounding to allow for.
_EXACT_KINDS = "biuOSU"

Shapes = Mapping[str, tuple[int, ...]]


@dataclass
class Verifier:
    """Each `check_` method adds to `passed` or to `doubts`, or raises NoRepairError."""

    original: Variant
    repaired: Variant
    plan: Plan
    space: Space
    # An input on which the original runs, with each freed dim as traced.
    recipe: Recipe
    stated: StatedTolerance
    passed: list[Note] = field(default_factory=list)
    doubts: list[Note] = field(default_factory=list)

    def check_same_numbers(self, has_stale_shapes: bool) -> None:
        """Check that the copy gives the original's numbers while the freed dims are as traced."""
        other_dims = self.space.dims.keys() - self.plan.traced.freed
        recipes = [self.recipe]
        if other_dims:
            recipes += [self.recipe.resized(dict.fromkeys(other_dims, size)) for size in _OTHER_SIZES]
        compared, without_numbers = self._compare_with_original(recipes, has_stale_shapes)
        if without_numbers and not compared:  # the smallest input often has a variance of nothing
            larger = self.recipe.resized({dim: 2 * self.recipe.sizes[dim] for dim in other_dims})
            compared, _ = self._compare_with_original([larger], has_stale_shapes)
        if compared:
            self.passed.append(Note(Verification.SAME_NUMBERS, None, tuple(compared)))
        elif without_numbers:
            self.doubts += [Note(Doubt.NOT_COMPARED, None, (name,)) for name in sorted(without_numbers)]
        else:
            raise NoRepairError(Note(Obstacle.NO_INPUT))

    def _compare_with_original(self, recipes: list[Recipe], has_stale_shapes: bool) -> tuple[list[Shapes], set[str]]:
        """Return the shapes at which the numbers agree, and the outputs that held no finite number at others.

        Two results that are all NaN agree as well, but that says nothing about the repair.
        """
        compared: list[Shapes] = []
        without_numbers: set[str] = set()
        for recipe in filter(self.space.admits, recipes):
            for feed in self._plain_and_uneven_feeds(recipe):
                # An optimiser would fold the stale shapes into the original's graph.
                expected = self.original.run(feed, data=True, optimise=not has_stale_shapes)
                if not expected.ok:
                    continue
                for name, got in self._run_repaired(feed).items():
                    wanted = self._with_axes_that_squeeze_keeps(name, expected.outputs[name], got)
                    self._compare(name, wanted, got, feed, Obstacle.CHANGES_NUMBERS)
                useless = {name for name, value in expected.outputs.items() if _has_no_finite_number(value)}
                without_numbers |= useless
                if not useless:
                    compared.append(shapes_of(feed))
        return compared, without_numbers

    def check_rows_alone(self) -> None:
        """Check that each row of a batch gets what the original gives for that row alone."""
        batches = self._verified_batches()
        if not batches:
            # The outputs hardly depend on the input, as with some random weights. Inner values may still do.
            names = self._inner_values_with_a_batch()
            if names:
                original = self.original.edited(with_outputs(self.original.model, names))
                repaired = self.repaired.edited(with_outputs(self.repaired.model, names))
                batches = dataclasses.replace(self, original=original, repaired=repaired)._verified_batches()
        if batches:
            self.passed.append(Note(Verification.ROWS_ALONE, None, tuple(batches)))
        else:
            self.doubts.append(Note(Doubt.ROWS_ALIKE))

    def check_reference(self, answers: Sequence[Answer]) -> list[Answer]:
        """Check that the copy agrees with the reference wherever it runs, and return those answers.

        The copy may have a limit that the reference has not. But it must run at one of the sizes at least.
        """
        if not answers:
            return []
        comparable = [answer for answer in answers if self.repaired.run(answer.feed).ok]
        for answer in comparable or answers:
            for name, got in self._run_repaired(answer.feed).items():
                wanted = answer.outcome.outputs.get(name, got._replace(data=None))
                self._compare(name, wanted, got, answer.feed, Obstacle.UNLIKE_REFERENCE)
        shapes = tuple(shapes_of(answer.feed) for answer in comparable)
        self.passed.append(Note(Verification.LIKE_REFERENCE, None, shapes))
        return comparable

    def _plain_and_uneven_feeds(self, recipe: Recipe) -> tuple[Feed, Feed]:
        """Return the recipe's own feed, and one of the same sizes whose rows differ more, as in their padding."""
        patterns = {}
        for name, role in self.space.roles.items():
            for pattern in role.usual:
                if pattern in _UNEVEN_PATTERNS:
                    patterns[name] = pattern
        uneven = recipe.refilled(patterns).reseeded(recipe.seed + 1)
        return self.space.feed(recipe), self.space.feed(uneven)

    def _with_axes_that_squeeze_keeps(self, name: str, wanted: Value, got: Value) -> Value:
        """Return the original's output in the copy's shape, if a Squeeze was edited and they differ only in axes of 1.

        The original's Squeeze dropped every axis of size 1, and the copy's keeps the dynamic ones. A new rank that the
        output does not declare is a doubt.
        """
        has_squeeze = any(self.original.graph.nodes[node].op_type == "Squeeze" for node in self.plan.rewrites)
        if not has_squeeze or not isinstance(wanted.data, np.ndarray) or got.shape is None or got.shape == wanted.shape:
            return wanted
        if tuple(size for size in got.shape if size != 1) != wanted.data.squeeze().shape:
            return wanted
        declared = next(port.shape for port in self.original.outputs if port.name == name)
        if declared is None or len(declared) != len(got.shape):
            shapes = str(list(wanted.data.shape)), str(list(got.shape))
            self.doubts.append(Note(Doubt.OTHER_RANK, None, (name, *shapes)))
        return wanted._replace(shape=got.shape, data=wanted.data.reshape(got.shape))

    def _inner_values_with_a_batch(self) -> list[str]:
        """Return an even sample of the values that both models compute, from the last one back."""
        with_batch = [name for name in reversed(self.plan.layouts) if self.plan.batch_place(name)]
        in_main_graph = {name for node in self.original.model.graph.node for name in node.output}
        shared = [name for name in with_batch if name in in_main_graph and name in self.repaired.graph.producer]
        step = 1 + len(with_batch) // _MOST_INNER_VALUES
        return shared[::step]

    def _verified_batches(self) -> list[int]:
        """Compare the copy on a batch with the original on each row alone, and return the batch sizes tried.

        A size at which the original refuses a row is left out. The list is empty if all rows got the same answer, since
        a row in the wrong place could not have shown.
        """
        traced = self.plan.traced
        assert traced.batch
        traced_batch = traced.point[traced.batch]
        batches = [size for size in _BATCHES if size != traced_batch][:2]
        if traced_batch > 1:
            batches.append(1)

        verified = []
        rows_differ = False
        for index, batch in enumerate(batches):
            plain, uneven = self._plain_and_uneven_feeds(self.recipe.resized({traced.batch: batch}))
            feed = uneven if index % 2 else plain
            outcomes = [self.original.run(self._row_alone(feed, row), data=True) for row in range(batch)]
            if not all(outcome.ok for outcome in outcomes):
                continue
            for name, got in self._run_repaired(feed).items():
                rows = [outcome.outputs[name] for outcome in outcomes]
                wanted = self._joined_rows(name, rows, got)
                self._compare(name, wanted, got, feed, Obstacle.ROWS_DIFFER)
                if wanted.data is not None and self._differ(rows[-1].data, rows[0].data):
                    rows_differ = True
            verified.append(batch)
        return sorted(verified) if rows_differ else []

    def _row_alone(self, feed: Feed, row: int) -> Feed:
        """Return an input for the original that has this row in every place of the traced batch.

        The original takes only that batch size. Its answer is what the row must get in the repaired model's batch.
        """
        traced = self.plan.traced
        assert traced.batch
        copies = [row] * traced.point[traced.batch]
        alone = dict(feed)
        for axis in self.space.axes_of(traced.batch):
            alone[axis.input] = feed[axis.input].take(copies, axis.position)
        return alone

    def _joined_rows(self, name: str, rows: Sequence[Value], got: Value) -> Value:
        """Join the original's answers for the single rows into what the copy should give for the whole batch.

        The result has no data if the answers cannot be compared, and no shape if nothing can be right.
        """
        traced, first = self.plan.traced, rows[0]
        if not all(isinstance(row.data, np.ndarray) and row.shape == first.shape for row in rows):
            return first._replace(data=None)

        # Find the axis that holds the batch, and the factor that stands outside the batch on that axis.
        shape, outer = first.data.shape, 1
        place = self.plan.batch_place(name)
        if place and all(map(traced.is_known, self.plan.tensors[name].dims)):
            point = {**traced.point, **self.recipe.sizes}
            shape = tuple(int(evaluate(size, point)) for size in self.plan.tensors[name].dims)
            axis: int | None = place.axis
            outer = int(evaluate(place.outer, point))
        elif self._has_size_decided_by_values(name):
            return first._replace(data=None)
        else:
            axis = _first_axis_that_differs(shape, got.shape or ())

        traced_batch = traced.value(traced.batch_size)
        if axis is None or shape[axis] % traced_batch or math.prod(shape) != first.data.size or not first.data.size:
            # The output has no batch, so it is right only if it is the same for every row.
            is_constant = all(np.array_equal(row.data, first.data) for row in rows)
            return first if is_constant else first._replace(shape=None)

        # Each answer has as many rows as the traced batch. Take one from each, and stack them in the batch's place.
        parts = []
        for index, row in enumerate(rows):
            copies = row.data.reshape(*shape[:axis], outer, traced_batch, -1)
            parts.append(copies.take(index % traced_batch, axis + 1))
        data = np.stack(parts, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])
        return first._replace(shape=data.shape, data=data)

    def _has_size_decided_by_values(self, name: str) -> bool:
        """Whether a value lies behind a node such as NonZero, whose result's size depends on the input's values.

        The answers for single rows can then not be joined into one for the batch.
        """
        graph = self.original.graph
        return name in graph.descendants(node.output[0] for node in nodes_with(graph, "selects"))

    def _run_repaired(self, feed: Feed) -> Mapping[str, Value]:
        """Return the copy's outputs for a feed. Raises NoRepairError if it does not run."""
        outcome = self.repaired.run(feed, data=True)
        if not outcome.ok:
            raise NoRepairError(Note(Obstacle.FAILS, None, (shapes_of(feed), outcome.message or outcome.status)))
        return outcome.outputs

    def _compare(self, name: str, wanted: Value, got: Value, feed: Feed, obstacle: Obstacle) -> None:
        """Raise the obstacle if an output differs. A difference that the model itself explains is only a doubt."""
        if not isinstance(got.data, np.ndarray) or not isinstance(wanted.data, np.ndarray):
            self.doubts.append(Note(Doubt.NOT_COMPARED, None, (name,)))
            return
        has_right_shape = got.shape == wanted.shape
        if has_right_shape and not self._differ(wanted.data, got.data):
            return
        shares_a_scale = bool(nodes_with(self.original.graph, "quantises dynamically"))
        if name in self.original.random_values:
            self.doubts.append(Note(Doubt.RANDOM, None, (name,)))
        elif has_right_shape and obstacle is Obstacle.ROWS_DIFFER and shares_a_scale:
            self.doubts.append(Note(Doubt.QUANTISED, None, (name,)))
        else:
            raise NoRepairError(Note(obstacle, None, (name, shapes_of(feed))))

    def _differ(self, wanted: Array, got: Array) -> bool:
        """Whether two results of one shape differ. --atol and --rtol mean what they mean for every check."""
        precision = precision_of(self.original.working.element_types)
        tolerance = tolerance_for(Sides.OTHER_SHAPES, precision, self.stated)
        if self.stated != StatedTolerance() or wanted.dtype.kind in _EXACT_KINDS:
            return tolerance.differ(wanted, got)
        scale = _scale_of_each_element(wanted)
        return tolerance.differ(wanted / scale, got / scale)


def _has_no_finite_number(value: Value) -> bool:
    has_some_that_are_not = value.has_nan or value.has_inf
    return has_some_that_are_not and isinstance(value.data, np.ndarray) and not np.isfinite(value.data).any()


def _scale_of_each_element(wanted: Array) -> Array:
    """Return each element's magnitude plus the median magnitude.

    A repair changes no arithmetic, so it can be held to more than a share of the largest element. Dividing by this
    scale keeps a wrong score from hiding beside large boxes, and a tiny output from hiding below the absolute part.
    """
    magnitudes = np.nan_to_num(np.abs(wanted).astype(np.float64), nan=0, posinf=0)
    ordinary = magnitudes[(magnitudes > 0) & (magnitudes < LEAST_MASK)]
    median = np.sort(ordinary)[ordinary.size // 2] if ordinary.size else 1.0
    scale: Array = magnitudes + median
    return scale


def _first_axis_that_differs(first: Sequence[int], second: Sequence[int]) -> int | None:
    for axis, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return axis
    return None
