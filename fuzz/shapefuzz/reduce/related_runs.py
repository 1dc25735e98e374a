"""The inner values of a reproducer in the runs that a relation derives from its feeds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from shapefuzz.checks import CHECKS
from shapefuzz.compare.relations import BrokenRelation, Incomparable, Results
from shapefuzz.compare.rows import batch_size, with_rows
from shapefuzz.core.symptoms import Shape
from shapefuzz.model.tracing import Trace, Tracer, arrays_of, values_of
from shapefuzz.reduce.reduction import Reduction

# Up to this many elements in all runs together, every value is fetched at once. Beyond it, only those that are needed.
_MOST_ELEMENTS_AT_ONCE = 2**23


class TracedCall(NamedTuple):
    """One of the runs that a relation makes: its feed, and the inner values that the model computed from it."""

    feed: Feed
    # Only values of a few elements have their data in the trace.
    trace: Trace
    # The values that have been fetched so far.
    arrays: dict[str, Array]

    def shape(self, name: str) -> Shape:
        return self.trace[name].shape or ()


class Case(NamedTuple):
    """One of the reproducer's feeds, with the calls that the relation makes of it, in their order."""

    feed: Feed
    calls: list[TracedCall]


class RelatedRuns:
    """The traces of the best reproducer, in each run that a relation derives from its two feeds.

    It describes the reproducer that was the best when it was made. Raises Incomparable if that cannot be traced.
    """

    def __init__(self, reduction: Reduction, symptom: BrokenRelation) -> None:
        reduction.budget.check()
        self._reduction, self._symptom = reduction, symptom
        self._variant, best = reduction.variant, reduction.best
        self._tracer = Tracer(self._variant, best.outputs)
        self.failing = self._case(best.failing)
        self.passing = self._case_if_it_runs(best.passing)
        self.cases = [self.failing, self.passing] if self.passing else [self.failing]
        # The first call with one more row. It shows which axes follow the batch, and keeps them from being baked in.
        self.wider = self._with_one_more_row(self.failing.calls[0].feed)
        self.calls = [call for case in self.cases for call in case.calls]
        if self.wider:
            self.calls.append(self.wider)

    def is_tensor(self, name: str) -> bool:
        """Whether a value is a tensor of one rank in every run."""
        shapes = [call.trace[name].shape if name in call.trace else None for call in self.calls]
        return None not in shapes and len({len(shape or ()) for shape in shapes}) == 1

    def nearest(self, may_stop: Callable[[str], bool], stops: Callable[[str], bool]) -> list[str]:
        """Walk up from the wrong output, and return the values at which the walk stops.

        `may_stop` is asked first, and has only shapes to go by. `stops` may read the value's arrays.
        """
        graph, carried = self._variant.graph, self._reduction.carried
        outputs = {port.name for port in self._variant.outputs}
        found: list[str] = []
        seen = {self._symptom.output}
        pending = [self._symptom.output]
        # The values at which the walk waits, so that they can be fetched together.
        waiting: list[str] = []
        while pending or waiting:
            if not pending:
                self._fetch(waiting)
                for name in waiting:
                    is_fetched = all(name in call.arrays for call in self.calls)
                    if is_fetched and stops(name):
                        found.append(name)
                    else:
                        pending.append(name)
                waiting = []
                continue
            value = pending.pop()
            sources = list(graph.operands(value))
            if value in carried:  # it comes from an output of the call before
                sources.append(carried[value])
            for name in dict.fromkeys(sources):
                if name in seen:
                    continue
                seen.add(name)
                is_inner = name in graph.producer and name not in outputs and self.is_tensor(name)
                if is_inner and may_stop(name):
                    waiting.append(name)
                else:
                    pending.append(name)
        return found

    def _fetch(self, names: Sequence[str]) -> None:
        """Add these values to the `arrays` of each call, running the model again if any is missing."""
        missing = [name for name in names if any(name not in call.arrays for call in self.calls)]
        if not missing:
            return
        self._reduction.budget.check()
        elements = sum(math.prod(value.shape or ()) for call in self.calls for value in call.trace.values())
        for call in self.calls:
            if elements <= _MOST_ELEMENTS_AT_ONCE:
                fetched = self._tracer(call.feed, data=True)
            else:
                fetched = values_of(self._variant, missing, call.feed)
            call.arrays.update(arrays_of(fetched or {}))

    def _case(self, feed: Feed) -> Case:
        """Return a feed with a trace of each call that the relation derives from it. Raises Incomparable."""
        relation = CHECKS[self._symptom.kind].relation
        assert relation
        calls = relation.derive(feed, self._symptom.params, self._carried_outputs)
        return Case(feed, [self._traced(made) for made, _ in calls])

    def _case_if_it_runs(self, feed: Feed | None) -> Case | None:
        """Return the traced calls of the passing feed, or None if there is none or the relation cannot use it.

        The relation's parameters were made for the failing feed, so this one must leave out the same optional inputs.
        """
        failing = self.failing.feed
        if feed is None or any((feed[name] is None) != (failing[name] is None) for name in feed):
            return None
        try:
            return self._case(feed)
        except Incomparable:
            return None

    def _carried_outputs(self, feed: Feed, *options: Any, **named_options: Any) -> Results:
        """Run a feed, and return only the outputs that are fed back into the next call.

        A relation needs no other result to make its feeds. Raises Incomparable if one of them does not come back.
        """
        variant = self._variant
        names = [port.name for port in variant.outputs if port.name in self._reduction.carried.values()]
        arrays = arrays_of(values_of(variant, names, feed) or {}) if names else {}
        if len(arrays) < len(names):
            raise Incomparable
        return arrays

    def _traced(self, feed: Feed) -> TracedCall:
        trace = self._tracer(feed)
        if trace is None:
            raise Incomparable
        return TracedCall(feed, trace, arrays_of(trace))

    def _with_one_more_row(self, feed: Feed) -> TracedCall | None:
        """Trace a feed with its first row repeated at the end. None if it has no rows, or if that run fails.

        The axes that grow in this run are those that follow the batch.
        """
        batch = self._variant.semantics.batch
        size = batch_size(feed, batch.inputs) if batch else 0
        if batch is None or not size:
            return None
        try:
            return self._traced(with_rows(feed, batch.inputs, [*range(size), 0]))
        except Incomparable:
            return None


def is_same_in_all(arrays: Sequence[Array]) -> bool:
    return all(np.array_equal(arrays[0], other) for other in arrays[1:])
