"""Runs a feed and puts every check to it."""

import dataclasses
from collections.abc import Collection, Hashable

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import (
    batch_mixing,
    empty_output,
    interface,
    nonfinite,
    optimizer_mismatch,
    output_shape,
    raised,
    target_mismatch,
)
from shapefuzz.checks.symptom import Check, Symptom
from shapefuzz.core.settings import COMPARED_KINDS
from shapefuzz.model import surgery
from shapefuzz.model.tracing import unfold
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

_ALL: tuple[Check, ...] = (
    output_shape,
    nonfinite,
    empty_output,
    batch_mixing,
    optimizer_mismatch,
    interface,
    target_mismatch,
)
CHECKS = {check.KIND: check for check in _ALL}
COSTLY_KINDS = frozenset(check.KIND for check in _ALL if check.COSTLY)
# These compare numbers, so they need whole outputs, and inputs of ordinary size.
COMPARING_KINDS = COSTLY_KINDS | {target_mismatch.KIND}


class Examiner:
    def __init__(self, variant: Variant, kinds: Collection[str]) -> None:
        self.variant = variant
        wanted = {
            kind: check
            for kind, check in CHECKS.items()
            if kind in kinds and (variant.lab.other or kind not in COMPARED_KINDS)
        }
        reasons = {kind: check.skip_reason(variant) for kind, check in wanted.items()}
        self.skipped = {kind: reason for kind, reason in reasons.items() if reason}
        self.kinds = frozenset(kind for kind in wanted if kind not in self.skipped)
        self._places: dict[Hashable, Symptom | None] = {}

    def run(self, feed: Feed, kinds: Collection[str], timeout: float = 0, patience: float = 0) -> Outcome:
        return self.variant.run(feed, data=not COMPARING_KINDS.isdisjoint(kinds), timeout=timeout, patience=patience)

    def symptoms(self, feed: Feed, timeout: float = 0) -> list[Symptom]:
        """Everything that one feed shows, with its nodes found afresh."""
        outcome = self.run(feed, self.kinds, timeout)
        if outcome.ok:
            return self.silent(feed, outcome, self.kinds, None)
        return [self.raised(feed, outcome, None, timeout)]

    def raised(self, feed: Feed, outcome: Outcome, situation: Hashable, timeout: float) -> Symptom:
        """Finding a node can take many runs, so it is done once for each situation; None means this feed alone."""
        if named := raised.as_named(self.variant, feed, outcome):
            return named
        key = (outcome.status, messages.gist(outcome.message), situation)
        if situation is None or key not in self._places:
            self._places[key] = raised.by_bisection(self.variant, feed, outcome, timeout)
        found = self._places[key]
        return Symptom(outcome.status, messages.essence(outcome.message), node=found.node if found else None)

    def silent(self, feed: Feed, outcome: Outcome, kinds: Collection[str], situation: Hashable) -> list[Symptom]:
        """For each kind, the symptoms up to the first that is more than a warning."""
        symptoms = []
        unfolded = None
        for kind, check in CHECKS.items():
            for seen in check.detect(self.variant, feed, outcome) if kind in kinds and kind in self.kinds else ():
                key = (seen.output, messages.gist(seen.message), seen.detail.get("dim"), situation)
                if situation is None or key not in self._places:
                    unfolded = unfolded or unfold(self.variant, feed)
                    self._places[key] = _innermost(check, unfolded, feed, seen)
                if (place := self._places[key]) is None:
                    continue
                nodes = self.variant.graph.nodes
                node, origin = (name if name in nodes else None for name in (place.node, place.origin))
                symptoms.append(dataclasses.replace(seen, node=node, origin=origin, caveat=place.caveat))
                if (place.caveat is None or kind in COSTLY_KINDS) and kind != interface.KIND:
                    break
        return symptoms


def _innermost(check: Check, variant: Variant, feed: Feed, seen: Symptom) -> Symptom | None:
    """Where a check blames a Loop or a Scan, ask it again about the first turn of the body."""
    place = check.locate(variant, feed, seen)
    holder = variant.graph.nodes.get(place.node or "") if place else None
    if place is None or holder is None or holder.op_type not in ("Loop", "Scan") or check.KIND == output_shape.KIND:
        return place
    if variant.graph.scope[holder.name] or not (body := surgery.lift_body(variant.model, holder.name)).graph.output:
        return place
    turn = unfold(variant.edited(body), feed)
    outcome = turn.run(feed, data=True)
    for again in check.detect(turn, feed, outcome) if outcome.ok else ():
        inner = _innermost(check, turn, feed, again)
        if inner and any(name == holder.name for name, _ in variant.graph.scope.get(inner.node or "", ())):
            return dataclasses.replace(place, node=inner.node, origin=inner.origin)
    return place
