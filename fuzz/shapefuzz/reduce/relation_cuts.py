"""Passes for mixing, padding and steps. Their checks derive inputs of their own, which each edit must suit as well.

So these passes trace all the related runs, and make only edits under which every value that is left stays the same.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_any_trait, has_trait
from hypothesis_onnx.semantics.values import RowLayout
from shapefuzz.compare.relations import BrokenRelation, Incomparable
from shapefuzz.model import surgery
from shapefuzz.model.building import NodeBuilder
from shapefuzz.reduce.bypassing import Bypass, bypassed
from shapefuzz.reduce.inner_inputs import Axes, inner_inputs_for
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.related_runs import Case, RelatedRuns, is_same_in_all
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.reduce.survey import new_dim_name

# Where the nearest values are refused as inputs, those above them are tried, so many times over.
_MOST_STEPS_BACK = 4


def _related_runs(reduction: Reduction, purpose: str) -> RelatedRuns | None:
    """Return the traces of the best reproducer in the relation's runs.

    It is None if the model cannot be traced, or if it has not changed since it was traced for this purpose.
    """
    assert isinstance(reduction.symptom, BrokenRelation)
    if not reduction.is_new_for(purpose):
        return None
    try:
        return RelatedRuns(reduction, reduction.symptom)
    except Incomparable:
        return None


def cut_at_sound_values(reduction: Reduction) -> None:
    """Start the graph at the last values before the fault that are still right, and feed it those."""
    computed = reduction.variant.data_values & reduction.best.graph.producer.keys()
    runs = _related_runs(reduction, "cutting") if computed - reduction.below_protected() else None
    if runs is None:
        return
    before = reduction.best
    for _ in range(_MOST_STEPS_BACK):
        cut = _Cut(reduction, runs)
        reduction.accept_most("feed", cut.new_inputs, cut.at)
        if reduction.best is not before or not cut.new_inputs:
            return


class _Cut:
    """Finds the nearest sound values, and makes reproducers that take some of them as inputs."""

    def __init__(self, reduction: Reduction, runs: RelatedRuns) -> None:
        assert isinstance(reduction.symptom, BrokenRelation)
        self._reduction, self._runs = reduction, runs
        self._start, self._variant, self._output = reduction.best, reduction.variant, reduction.symptom.output
        self._inner = inner_inputs_for(reduction.variant, reduction.symptom, runs)
        self._below_protected = reduction.below_protected()
        self.new_inputs: dict[str, Axes] = {}
        runs.nearest(self._may_be_input, self._note_if_sound)

    def _may_be_input(self, name: str) -> bool:
        """Whether a value's place and shapes let it become an input. One at which a cut was refused is passed over."""
        if name in self._below_protected or self._reduction.was_refused(("feed", name)):
            return False
        return bool(self._inner.candidates(name))

    def _note_if_sound(self, name: str) -> bool:
        """Add a value to `new_inputs` if it is sound for both feeds (see inner_inputs.py), and return whether it is."""
        if self._runs.failing.calls[0].arrays[name].dtype == object:
            return False
        for axes in self._inner.candidates(name):
            if all(self._inner.is_sound(name, axes, case) for case in self._runs.cases):
                self.new_inputs[name] = axes
                return True
        return False

    def at(self, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
        """Return a reproducer that takes these values as inputs. The given one may have been cut at others already."""
        runs = self._runs
        failing = self._feed(runs.failing)
        passing = self._feed(runs.passing) if runs.passing else None
        inputs = [
            surgery.input_for(name, failing[name], self._declared_shape(name, failing, passing)) for name in names
        ]
        with_new_values = dataclasses.replace(
            reproducer,
            failing=failing,
            passing=passing,
            semantics=self._inner.semantics(self.new_inputs),
            private_inputs=reproducer.private_inputs.union(names),
            kept_inputs=reproducer.kept_inputs | self._input_that_counts_rows(names),
        )
        cut = with_new_values.with_model(surgery.with_inputs(reproducer.model, inputs))
        return self._reduction.ending_at(cut, [self._output]) if self._output in cut.outputs else cut

    def _feed(self, case: Case) -> Feed:
        values = {name: self._inner.value(name, axes, case) for name, axes in self.new_inputs.items()}
        return self._inner.other_inputs(case) | values

    def _input_that_counts_rows(self, names: Sequence[str]) -> set[str]:
        """Return the old input that must stay to tell the number of rows, as a set that is empty if none must.

        One must if a new input folds the batch with a size that varies, as in [batch * length, 8]. The smallest is
        taken.
        """
        batch = self._variant.semantics.batch
        layouts = [self.new_inputs[name].rows for name in names]
        if batch is None or all(layout is None or _counts_rows(layout) for layout in layouts):
            return set()
        counting = [name for name, layout in batch.inputs.items() if _counts_rows(layout)]
        return {min(counting, key=lambda name: np.size(self._start.failing[name]))}

    def _declared_shape(self, name: str, failing: Feed, passing: Feed | None) -> list[int | str]:
        """Return the shape to declare for a value that becomes an input.

        The batch and the sequence keep their names. Any other axis is fixed, unless the two feeds differ in it.
        """
        rows, time = self.new_inputs[name]
        shape: list[int | str] = []
        for axis, size in enumerate(failing[name].shape):
            other_size = passing[name].shape[axis] if passing else size
            if rows and axis == rows.axis:
                shape.append(self._name_for_rows(rows) or new_dim_name(size, other_size))
            elif axis == time and len({call.shape(name)[axis] for call in self._runs.calls}) > 1:
                shape.append(self._name_of(self._inner.time_axes) or "sequence")
            elif size != other_size:
                shape.append(self._dim_with_sizes(size, other_size) or new_dim_name(size, other_size))
            else:
                shape.append(size)
        return shape

    def _name_for_rows(self, rows: RowLayout) -> str | None:
        """Return a name for the axis that holds the rows, such as "batch" or "batch_times_4".

        It is None if the batch is folded with a size that varies.
        """
        batch = self._variant.semantics.batch
        if batch is None or rows.outer is None or rows.inner is None:
            return None
        own_axes = {name: layout.axis for name, layout in batch.inputs.items() if layout == RowLayout(layout.axis)}
        name, factor = self._name_of(own_axes) or "batch", rows.outer * rows.inner
        return name if factor == 1 else f"{name}_times_{factor}"

    def _name_of(self, axes: Mapping[str, int]) -> str | None:
        """The name under which one of these axes of the inputs is declared."""
        for port in self._variant.inputs:
            declared = port.shape[axes[port.name]] if port.shape and port.name in axes else None
            if isinstance(declared, str):
                return declared
        return None

    def _dim_with_sizes(self, failing: int, passing: int) -> str | None:
        """The name of an input's dim that has these sizes in the two feeds.

        An axis of a new input that has the same two sizes most likely follows that dim, and is declared under its name.
        """
        for port in self._variant.inputs:
            shapes = [getattr(feed[port.name], "shape", ()) for feed in self._start.feeds]
            for declared, *sizes in zip(port.shape or (), *shapes, strict=False):
                if isinstance(declared, str) and sizes == [failing, passing]:
                    return declared
        return None


def _counts_rows(layout: RowLayout) -> bool:
    """Whether the number of rows can be read from an axis, since the factors beside the batch are fixed.

    The check needs at least one such input, to tell how large a batch it is given.
    """
    return layout.outer is not None and layout.inner is not None


def fold_size_arithmetic(reduction: Reduction) -> None:
    """Replace by constants what exporters compute from shapes, wherever one constant serves all the related runs."""
    variant, graph = reduction.variant, reduction.best.graph
    may_fold = any(_keeps_numbers(node) or variant.data_values.isdisjoint(node.output) for node in graph.nodes.values())
    runs = _related_runs(reduction, "folding") if may_fold else None
    if runs is None:
        return
    protected_values = {value for name in reduction.protected for value in graph.nodes[name].output}

    def may_be_constant(name: str) -> bool:
        if name in variant.data_values or name in protected_values or name in graph.tensors:
            return False
        return len({call.shape(name) for call in runs.calls}) == 1

    def is_constant(name: str) -> bool:
        return is_same_in_all([call.arrays[name] for call in runs.calls])

    targets: dict[str, Array] = {}
    copies = []
    for node in reduction.best.model.graph.node:
        if node.name in reduction.protected or not node.input or not all(map(runs.is_tensor, node.output[:1])):
            continue
        if _only_copies(node, runs, variant.fed_values):
            copies.append(Bypass(node.name, 0))
        elif (target := _constant_target(node, runs, variant.fed_values)) is not None:
            targets[node.name] = target
    constants = {name: runs.calls[0].arrays[name] for name in runs.nearest(may_be_constant, is_constant)}

    reduction.accept_most("fix target", targets, partial(_with_targets, targets))
    reduction.accept_most("bypass", copies, bypassed)
    reduction.accept_most("fold", constants, partial(_with_constants, constants))


def _keeps_numbers(node: onnx.NodeProto) -> bool:
    return has_any_trait(node, "copies", "casts", "reshapes", "takes target")


def _only_copies(node: onnx.NodeProto, runs: RelatedRuns, fed: set[str]) -> bool:
    """Whether a node that changes no number leaves its operand's shape and type as they are, in every run.

    Such a node does nothing, and so can be skipped.
    """
    operand, result = node.input[0], node.output[0]
    if not _keeps_numbers(node) or operand not in fed:
        return False
    return runs.is_tensor(operand) and all(
        call.shape(operand) == call.shape(result) and call.trace[operand].dtype == call.trace[result].dtype
        for call in runs.calls
    )


def _constant_target(node: onnx.NodeProto, runs: RelatedRuns, fed: set[str]) -> Array | None:
    """Return a constant target that gives a Reshape or an Expand the same result in every run, or None.

    An axis that follows the input is written as 0 for a Reshape and as 1 for an Expand. One other axis of a Reshape may
    vary, as -1.
    """
    if not has_trait(node, "takes target") or len(node.input) < 2 or node.input[1] not in fed:
        return None
    if not runs.is_tensor(node.input[0]):
        return None
    # For each axis, its size in each run.
    given = list(zip(*(call.shape(node.input[0]) for call in runs.calls), strict=True))
    made = list(zip(*(call.shape(node.output[0]) for call in runs.calls), strict=True))
    is_reshape = node.op_type == "Reshape"
    target = []
    for axis, sizes in enumerate(made):
        # A Reshape lines the axes up from the first, and an Expand from the last.
        source = axis if is_reshape else axis - len(made) + len(given)
        if 0 <= source < len(given) and given[source] == sizes:
            target.append(0 if is_reshape else 1)
        elif len(set(sizes)) == 1 and sizes[0]:
            target.append(sizes[0])
        elif is_reshape and -1 not in target:
            target.append(-1)
        else:
            return None
    return np.array(target, np.int64)


def _with_targets(targets: Mapping[str, Array], reproducer: Reproducer, nodes: Sequence[str]) -> Reproducer:
    """Return a copy in which each of these nodes has its constant from `targets` as its second input.

    The nodes that computed those target shapes are then unused, and are dropped.
    """
    model = deepcopy(reproducer.model)
    builder = NodeBuilder(model)
    for node in model.graph.node:
        if node.name in nodes:
            node.input[1] = builder.fresh_name(f"{node.name}/target")
            model.graph.initializer.append(numpy_helper.from_array(targets[node.name], node.input[1]))
            node.ClearField("attribute")  # under `allowzero`, a 0 would not copy a size
    surgery.prune(model)
    return reproducer.with_model(model)


def _with_constants(constants: Mapping[str, Array], reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    computed = {name: constants[name] for name in names if name in reproducer.graph.producer}
    return reproducer.with_model(surgery.with_inputs(reproducer.model, [], computed))
