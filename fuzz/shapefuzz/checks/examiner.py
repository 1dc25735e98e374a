"""Puts the checks to a run, and gives a verdict for each."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, cached_property

from hypothesis_onnx.inputs.space import Feed, shapes_of
from shapefuzz.checks import CHECKS, COMPARING_KINDS, output_shape, raised
from shapefuzz.checks.check import Check, Run, StatedTolerance
from shapefuzz.core.verdicts import Fail, NotChecked, Pass, Raised, Symptom, Verdict
from shapefuzz.model import surgery
from shapefuzz.model.tracing import unfold
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

# Finding a node can take many runs. Once so many shapes have led to one node, similar cases are taken to do so too.
_AGREEING_SHAPES = 3
Verdicts = Mapping[str, Verdict]


def symptoms_of(verdicts: Verdicts) -> tuple[Symptom, ...]:
    return tuple(symptom for verdict in verdicts.values() if isinstance(verdict, Fail) for symptom in verdict.symptoms)


class Examiner:
    def __init__(self, variant: Variant, kinds: Collection[str], stated: StatedTolerance) -> None:
        self.variant = variant
        self.stated = stated
        self._wanted = {
            kind: check
            for kind, check in CHECKS.items()
            if kind in kinds and (variant.executor.other or not check.needs_reference)
        }
        self._places: dict[Hashable, dict[Hashable, Symptom | None]] = {}

    @cached_property
    def ruled_out(self) -> dict[str, NotChecked]:
        """The checks that were wanted, and say nothing about this model."""
        return {kind: why for kind, check in self._wanted.items() if (why := check.rules_out(self.variant))}

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(self._wanted.keys() - self.ruled_out.keys())

    def run(self, feed: Feed, kinds: Collection[str], timeout: float = 0, patience: float = 0) -> Outcome:
        return self.variant.run(feed, data=not COMPARING_KINDS.isdisjoint(kinds), timeout=timeout, patience=patience)

    def verdicts(self, feed: Feed) -> Verdicts:
        """All that one feed shows, with its nodes found afresh. A run that raises gets that verdict alone."""
        outcome = self.run(feed, self._wanted)
        if outcome.ok:
            return self.judge(feed, outcome, self._wanted, None)
        return {outcome.status: Fail((self.raised(feed, outcome, None, 0),))}

    def raised(self, feed: Feed, outcome: Outcome, situation: Hashable, timeout: float) -> Raised:
        """Cases in one situation may share a node. A situation of None means this feed alone."""
        if named := raised.as_named(self.variant, feed, outcome):
            return named
        seen = Raised(kind=outcome.status, message=messages.essence(outcome.message))
        place = self._place(seen, feed, situation, lambda: raised.by_bisection(self.variant, feed, outcome, timeout))
        return dataclasses.replace(seen, node=place.node if place else None)

    def judge(self, feed: Feed, outcome: Outcome, kinds: Collection[str], situation: Hashable) -> Verdicts:
        run = Run(self.variant, feed, outcome, self.stated)
        unfolded = cache(lambda: unfold(self.variant, feed))
        return {
            kind: self.ruled_out.get(kind) or self._verdict(check, run, unfolded, situation)
            for kind, check in self._wanted.items()
            if kind in kinds
        }

    def _verdict(self, check: Check, run: Run, unfolded: Callable[[], Variant], situation: Hashable) -> Verdict:
        """A failure holds the symptoms up to the first that is more than a warning."""
        symptoms: list[Symptom] = []
        unchecked = None
        for seen in check.detect(run):
            if isinstance(seen, NotChecked):
                unchecked = seen
                continue
            place = self._place(
                seen, run.feed, situation, lambda seen=seen: _innermost(check, run._replace(variant=unfolded()), seen)
            )
            if place is None:
                continue
            node, origin = (name if name in self.variant.graph.nodes else None for name in (place.node, place.origin))
            symptoms.append(dataclasses.replace(seen, node=node, origin=origin, caveat=place.caveat))
            if check.asked == "some cases" or (check.asked == "every case" and place.caveat is None):
                break
        return Fail(tuple(symptoms)) if symptoms else unchecked or Pass()

    def _place(
        self, seen: Symptom, feed: Feed, situation: Hashable, locate: Callable[..., Symptom | None]
    ) -> Symptom | None:
        if situation is None:
            return locate()
        known = self._places.setdefault((seen.kind, seen.manner, seen.output, situation), {})
        shapes = tuple(shapes_of(feed).values())
        if shapes not in known:
            first = next(iter(known.values()), None)
            agree = len({place and place.node for place in known.values()}) == 1
            if agree and (len(known) >= _AGREEING_SHAPES or isinstance(first, Raised) or (first and first.caveat)):
                return first
            known[shapes] = locate()
        return known[shapes]


def _innermost(check: Check, run: Run, seen: Symptom) -> Symptom | None:
    """Where a check blames a Loop or a Scan, ask it again about the first turn of the body."""
    variant, feed = run.variant, run.feed
    place = check.locate(variant, feed, seen)
    holder = variant.graph.nodes.get(place.node or "") if place else None
    if place is None or holder is None or holder.op_type not in ("Loop", "Scan") or check is output_shape.CHECK:
        return place
    if variant.graph.scope[holder.name] or not (body := surgery.lift_body(variant.model, holder.name)).graph.output:
        return place
    turn = unfold(variant.edited(body), feed)
    run = run._replace(variant=turn, outcome=turn.run(feed, data=True))
    for again in check.detect(run) if run.outcome.ok else ():
        inner = _innermost(check, run, again) if isinstance(again, Symptom) else None
        if inner and any(name == holder.name for name, _ in variant.graph.scope.get(inner.node or "", ())):
            return dataclasses.replace(place, node=inner.node, origin=inner.origin)
    return place
