"""Passes that replace the top of the graph by the values that it computed.

A lone Gemm that is fed a wrong shape proves nothing. So a new input must vary just as the old ones did, unless it is
the only one that varies and lies above a known cause, or unless that cause lies in the values and not in the sizes.
The faults that relations find are cut in relation_cuts.py.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from hypothesis_onnx.model.graph import Array
from shapefuzz.core.symptoms import Misdeclared
from shapefuzz.model import surgery
from shapefuzz.model.tracing import arrays_of, values_of
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.reduce.survey import Survey

_MOST_SINGLE_CUTS = 12
# Only the last values are examined for a waist, since each takes a walk through the graph.
_MOST_EXAMINED = 400


def cut_above(reduction: Reduction) -> None:
    """Drop the top of the graph, and feed the last values whose sizes vary as the inputs' do.

    If the fault does not survive a cut at all of them, those that are constant are tried together, and then the others
    one by one.
    """
    survey = Survey(reduction)
    cuttable = [name for name in survey.computed_values() if survey.follows_inputs(name)]
    nearest = _needed(survey, cuttable)
    if not nearest or _Cutter(reduction, survey, nearest).cut(nearest):
        return
    constants = _needed(survey, [name for name in cuttable if survey.is_constant(name)])
    _Cutter(reduction, survey, constants).cut(constants)
    singles = [name for name in cuttable if not survey.is_constant(name)][:_MOST_SINGLE_CUTS]
    cutter = _Cutter(reduction, survey, singles)
    for name in singles:
        if name in reduction.best.graph.producer:
            cutter.cut([name])


def _needed(survey: Survey, names: Sequence[str]) -> list[str]:
    """Those of the values that the graph would still read if it were cut at all of them.

    Only these have to be fed. The others lie above them, and go with the top of the graph.
    """
    cut = set(names)
    return [name for name in survey.frontier(cut) if name in cut]


def cut_at_a_waist(reduction: Reduction) -> None:
    """Start the graph at the last tensor through which everything that varies passes."""
    if reduction.cause is None:
        return
    survey = Survey(reduction)
    # An output can break its promise only as long as an input has the dim that it is declared with.
    needs_named_dims = isinstance(reduction.symptom, Misdeclared) and isinstance(reduction.symptom.dim, str)
    can_cut = survey.follows_inputs if needs_named_dims else survey.can_cut

    def is_waist(name: str) -> bool:
        if not survey.varying(name) or not can_cut(name):
            return False
        return [start for start in survey.frontier([name]) if survey.varying(start)] == [name]

    examined = survey.computed_values()[:_MOST_EXAMINED]
    waists = list(itertools.islice(filter(is_waist, examined), _MOST_SINGLE_CUTS))
    cutter = _Cutter(reduction, survey, waists)
    for name in waists:
        if cutter.cut([name]):
            return


class _Cutter:
    """Cuts at some of a list of values. A cut changes no other value, so they are all fetched together, and once."""

    def __init__(self, reduction: Reduction, survey: Survey, names: list[str]) -> None:
        self._reduction, self._survey, self._names = reduction, survey, names
        self._variant, self._feeds = reduction.variant, reduction.best.feeds
        # One mapping for each feed.
        self._arrays: list[dict[str, Array]] = [{} for _ in self._feeds]

    def cut(self, names: list[str]) -> bool:
        """Try to start the graph at these values, and return whether the fault survived and the cut was kept."""
        if not names:
            return False
        return self._reduction.attempt(("cut at", *names), partial(self._cut_at, names), keeps_values=True)

    def _fetch(self, names: list[str]) -> bool:
        """Make sure that these values have been computed for each feed, and return whether they have.

        All the cutter's values are asked for first. They may be too large to come back, and then only these are.
        """
        for wanted in (self._names, names):
            if all(arrays.keys() >= set(names) for arrays in self._arrays):
                return True
            self._reduction.budget.check()
            for arrays, feed in zip(self._arrays, self._feeds, strict=True):
                arrays.update(arrays_of(values_of(self._variant, wanted, feed) or {}))
        return all(arrays.keys() >= set(names) for arrays in self._arrays)

    def _cut_at(self, names: list[str]) -> Reproducer | None:
        """Return the best reproducer with these values as inputs or constants, or None if they cannot be fetched."""
        if not self._fetch(names):
            return None
        best, survey = self._reduction.best, self._survey
        failing, passing = self._arrays[0], self._arrays[-1]
        constants = {name: failing[name] for name in sorted(names) if survey.is_constant(name)}
        fed = [name for name in names if name not in constants]
        inputs = [surgery.input_for(name, failing[name], survey.declared_shape(name)) for name in fed]
        with_new_values = dataclasses.replace(
            best,
            failing=best.failing | {name: failing[name] for name in fed},
            passing=None if best.passing is None else best.passing | {name: passing[name] for name in fed},
            private_inputs=best.private_inputs.union(fed),
        )
        return with_new_values.with_model(surgery.with_inputs(best.model, inputs, constants))


def lift_constants(reduction: Reduction) -> None:
    """Make initializers of the main graph's Constant nodes, so that they read as one line each."""
    best = reduction.best
    model, outputs = deepcopy(best.model), best.outputs
    kept = []
    for node in model.graph.node:
        name = node.output[0] if node.op_type == "Constant" else None
        if name is None or name not in best.graph.tensors or name in outputs:
            kept.append(node)
            continue
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(best.graph.tensors[name])
        tensor.name = name
    surgery.refill(model.graph.node, kept)
    reduction.accept(best.with_model(model), keeps_values=True)
