"""Passes that replace the top of the graph by the values that it computed.

A lone Gemm that is fed a wrong shape proves nothing. So a new input must vary just as the old ones did, unless it is
the only one that varies and lies above a known cause. Whatever was computed from a varying shape stays computed.
"""

import dataclasses
import itertools
from collections.abc import Collection
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.model.graph import SHAPE_READERS, Array, reads
from hypothesis_onnx.model.signature import fed_ports
from hypothesis_onnx.semantics.values import Batch, Quiet, RowLayout, Semantics
from shapefuzz.compare.rows import batch_size, fits
from shapefuzz.model import surgery
from shapefuzz.model.tracing import values_of
from shapefuzz.reduce.reduction import Reduction

# One axis's size under the failing feed and under the passing one.
Sizes = tuple[int, int]
_MOST_SINGLE_CUTS = 12
_MOST_EXAMINED = 400


class _Survey:
    """What two instrumented runs say about each value of the best reproducer."""

    def __init__(self, reduction: Reduction) -> None:
        self.best = best = reduction.best
        self.bad, self.good = reduction.traces()
        self.fed = reduction.variant(best).fed_values
        self.inputs = fed_ports(best.model.graph)
        self.data = {port.name for port in self.inputs}
        self._wary = not reduction.knows_cause and reduction.symptom.kind == "error"
        self._inherited = {name: self.varying(name) for name in self.data}
        for node in best.model.graph.node:
            if node.op_type not in SHAPE_READERS and (sources := self.data.intersection(reads(node))):
                self.data.update(node.output)
                inherited = {sizes for name in sources for sizes in self._inherited[name]}
                self._inherited |= dict.fromkeys(node.output, inherited)
        kept = [best.graph.outermost(name) for name in reduction.protected]
        self.below = best.graph.descendants(name for node in kept for name in node.output)
        self.dim_names: dict[Sizes, str] = {}
        for port in self.inputs:
            for declared, sizes in zip(port.shape or (), self.sizes(port.name) or (), strict=False):
                if sizes[0] != sizes[1]:
                    self.dim_names.setdefault(sizes, declared if isinstance(declared, str) else "n")

    def sizes(self, name: str) -> list[Sizes] | None:
        bad, good = (trace[name].shape if name in trace else None for trace in (self.bad, self.good))
        return None if bad is None or good is None or len(bad) != len(good) else list(zip(bad, good, strict=True))

    def varying(self, name: str) -> set[Sizes]:
        return {sizes for sizes in self.sizes(name) or () if sizes[0] != sizes[1]}

    def is_constant(self, name: str) -> bool:
        if name not in self.fed or name in self.data or self.best.passing is None:
            return name not in self.fed
        bad, good = self.bad[name].data, self.good[name].data
        return bad is not None and np.array_equal(bad, good)

    def can_cut(self, name: str) -> bool:
        if name in self.below or name not in self.best.graph.producer or self.sizes(name) is None:
            return False
        # Computed indices are part of the story: a Gather that is handed a wrong one proves nothing either.
        is_index = self.bad[name].dtype in ("int64", "int32") and self.best.passing is not None
        return (name in self.data and not is_index) or self.is_constant(name)

    def follows_inputs(self, name: str) -> bool:
        if not self.can_cut(name) or not self.varying(name) <= self.dim_names.keys():
            return False
        # With no known cause, a tensor that stopped following its input may be the whole story.
        return not self._wary or name not in self.data or self.varying(name) >= self._inherited[name]

    def frontier(self, is_cut: Collection[str]) -> list[str]:
        """Walking up from the outputs, the values at which the walk stops."""
        seen: set[str] = set()
        stops, pending = [], [value.name for value in self.best.model.graph.output]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                if name in is_cut or name not in self.best.graph.producer:
                    stops.append(name)
                else:
                    pending += reads(self.best.graph.producer[name])
        return stops

    def made_values(self) -> list[str]:
        """The latest first."""
        return [name for node in reversed(self.best.model.graph.node) for name in node.output if name in self.bad]


def cut_above(reduction: Reduction) -> None:
    survey = _Survey(reduction)
    cuttable = set(filter(survey.follows_inputs, survey.made_values()))
    nearest = [name for name in survey.frontier(cuttable) if name in cuttable]
    if nearest and not _cut(reduction, survey, nearest):
        constants = set(filter(survey.is_constant, cuttable))
        _cut(reduction, survey, [name for name in survey.frontier(constants) if name in constants])
        for name in [name for name in survey.made_values() if name in cuttable - constants][:_MOST_SINGLE_CUTS]:
            if name in reduction.best.graph.producer:
                _cut(reduction, survey, [name])


def cut_at_a_waist(reduction: Reduction) -> None:
    """Start the graph at the last tensor through which everything that varies passes."""
    if not reduction.knows_cause:
        return
    survey = _Survey(reduction)
    values = (name for name in survey.made_values()[:_MOST_EXAMINED] if survey.can_cut(name) and survey.varying(name))
    waists = (name for name in values if list(filter(survey.varying, survey.frontier([name]))) == [name])
    any(_cut(reduction, survey, [name]) for name in itertools.islice(waists, _MOST_SINGLE_CUTS))


def _cut(reduction: Reduction, survey: _Survey, names: list[str]) -> bool:
    best = reduction.best
    if not names:
        return False
    reduction.budget.check()
    bad, good = (
        feed is not None and values_of(reduction.variant(best), names, feed) for feed in (best.failing, best.passing)
    )
    good = bad if best.passing is None else good
    if (
        not bad
        or not good
        or any(not isinstance(seen[name].data, np.ndarray) for seen in (bad, good) for name in names)
    ):
        return False
    fresh = [name for name in names if not survey.is_constant(name)]
    model = surgery.with_inputs(best.model, [_as_input(survey, name, bad[name].data) for name in names])
    constants = set(names) - set(fresh)
    surgery.refill(model.graph.input, [value for value in model.graph.input if value.name not in constants])
    model.graph.initializer.extend(numpy_helper.from_array(bad[name].data, name) for name in sorted(constants))
    surgery.prune(model)
    candidate = dataclasses.replace(
        best,
        failing=best.failing | {name: bad[name].data for name in fresh},
        passing=None if best.passing is None else best.passing | {name: good[name].data for name in fresh},
        semantics=_with_new_inputs(survey, fresh),
        private_inputs=best.private_inputs.union(fresh),
    )
    return reduction.accept(candidate.with_model(model))


def _as_input(survey: _Survey, name: str, array: Array) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, _declared_shape(survey, name))


def _declared_shape(survey: _Survey, name: str) -> list[int | str]:
    """An axis keeps the name of the input dim that it follows."""
    shape: list[int | str] = []
    for position, sizes in enumerate(survey.sizes(name) or ()):
        alike = [
            declared
            for port in survey.inputs
            if port.shape and isinstance(declared := port.shape[position] if position < len(port.shape) else None, str)
            if (survey.sizes(port.name) or [])[position : position + 1] == [sizes]
        ]
        if sizes[0] == sizes[1]:
            shape.append(alike[0] if alike and position == 0 else sizes[0])
        else:
            shape.append(alike[0] if alike else survey.dim_names.get(sizes, f"size_{position}"))
    return shape


def _with_new_inputs(survey: _Survey, names: list[str]) -> Semantics:
    """An inner value that becomes an input brings its rows with it. If it holds floats, a row may be made silent."""
    semantics = survey.best.semantics
    if semantics.batch is None:
        return semantics
    batch = semantics.batch.within(survey.best.failing)
    layouts = {name: layout for name in names if (layout := _row_layout(survey, batch, name))}
    floats = [name for name in layouts if survey.bad[name].is_float and len(survey.bad[name].shape or ()) > 1]
    silent: dict[str, Quiet] = dict.fromkeys(floats, "silent")
    batch = dataclasses.replace(batch, inputs=batch.inputs | layouts, quiet=batch.quiet | silent)
    return dataclasses.replace(semantics, batch=batch)


def _row_layout(survey: _Survey, batch: Batch, name: str) -> RowLayout | None:
    """Where the analysis has lost the batch, it is taken to be the first axis that has its sizes under both feeds."""
    best, sizes = survey.best, survey.sizes(name) or []
    failing = batch_size(best.failing, batch.inputs)
    known = batch.layouts.get(name)
    if known and failing and fits(survey.bad[name].shape or (), known, failing):
        rest = sizes[known.axis][0] // failing // (known.outer or 1) // (known.inner or 1)
        return RowLayout(known.axis, known.outer or rest, known.inner or rest)
    passing = failing if best.passing is None else batch_size(best.passing, batch.inputs)
    return RowLayout(sizes.index((failing, passing))) if (failing, passing) in sizes else None


def lift_constants(reduction: Reduction) -> None:
    """Constant nodes of the main graph become initializers, which read as one line each."""
    best = reduction.best
    model = deepcopy(best.model)
    results = {value.name for value in model.graph.output}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in best.graph.tensors and node.output[0] not in results:
            tensor: onnx.TensorProto = model.graph.initializer.add()
            tensor.CopyFrom(best.graph.tensors[node.output[0]])
            tensor.name = node.output[0]
        else:
            nodes.append(node)
    surgery.refill(model.graph.node, nodes)
    reduction.accept(best.with_model(model))
