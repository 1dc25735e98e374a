"""Gives each symptom its node. Looking for a node is slow, so those of earlier cases are tried first."""

import dataclasses
from collections.abc import Hashable
from functools import cache

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.check import Check
from shapefuzz.compare.run import Run
from shapefuzz.core.symptoms import Misdeclared, Raised, Symptom
from shapefuzz.model import blaming, surgery
from shapefuzz.model.tracing import unfold
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome


class Locator:
    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        # For each kind of symptom in each situation, the different answers that looking for its nodes has given.
        self._known: dict[Hashable, list[list[Symptom]]] = {}

    def raised(self, feed: Feed, outcome: Outcome, situation: Hashable, timeout: float) -> Raised:
        variant = self._variant
        if named := blaming.as_named(variant, feed, outcome):
            return named
        seen = Raised(kind=outcome.status, message=outcome.said)
        known = self._answers_for(seen, situation)
        for (earlier,) in known:
            if earlier.node is None or blaming.shows_up_to(variant, earlier.node, feed, outcome, timeout):
                return dataclasses.replace(seen, node=earlier.node)
        found = blaming.by_bisection(variant, feed, outcome, timeout)
        known.append([found])
        return found

    def locate(self, check: Check, run: Run, symptoms: list[Symptom], situation: Hashable) -> list[Symptom]:
        """Return one symptom for each faulty node. An output that a blamed node leads to is explained by that node."""
        graph = self._variant.graph
        unfolded = cache(lambda: run if check.ports else run._replace(variant=unfold(run.variant, run.feed)))
        located: dict[Hashable, Symptom] = {}
        # The values behind a blamed node, for failures and for each reason for a warning.
        explained: dict[Hashable, set[str]] = {}
        for seen in symptoms:
            if any(seen.output in explained.get(reason, ()) for reason in (None, seen.warning)):
                continue
            places = self._recall(check, run, seen, situation)
            if places is None:
                places = _innermost(check, unfolded(), seen)
                self._remember(check, seen, situation, places)
            for place in places:
                symptom = self._with_place(seen, self._earliest(check, place, situation))
                # Different inputs may be at fault at one node, and with no node there is nothing to tell faults apart.
                key = (symptom.node, symptom.warning, symptom.signature if check.asked == "once" else None)
                located.setdefault(key, symptom)
                if symptom.node and check.asked != "once" and not isinstance(symptom, Misdeclared):
                    reached = graph.descendants(graph.nodes[symptom.node].output, by_value=True)
                    explained.setdefault(symptom.warning, set()).update(reached)
        return list(located.values())

    def _with_place(self, seen: Symptom, place: Symptom) -> Symptom:
        """What was seen in this case, at a place that may have been found for another, or in an edited copy."""
        nodes = self._variant.graph.nodes
        return dataclasses.replace(
            seen,
            node=place.node if place.node in nodes else None,
            origin=place.origin if place.origin in nodes else None,
            cause=place.cause,
            warning=place.warning,
        )

    def _answers_for(self, seen: Symptom, situation: Hashable) -> list[list[Symptom]]:
        if situation is None:
            return []
        return self._known.setdefault((seen.kind, seen.signature, seen.output, seen.warning, situation), [])

    def _has_one_place(self, check: Check) -> bool:
        return check.has_one_place and "If" not in self._variant.graph.ops

    def _answers(self, check: Check, seen: Symptom, situation: Hashable) -> list[list[Symptom]]:
        is_situation_irrelevant = situation is not None and self._has_one_place(check)
        return self._answers_for(seen, () if is_situation_irrelevant else situation)

    def _recall(self, check: Check, run: Run, seen: Symptom, situation: Hashable) -> list[Symptom] | None:
        """Return an earlier answer if it explains this case too. A second fault must not hide behind the first."""
        is_slow = check.is_slow_to_locate or check.needs_reference
        for places in self._answers(check, seen, situation):
            if self._has_one_place(check) or (places and all(place.warning for place in places)):
                return places
            if is_slow and all(_shows_up_to(check, run, place) for place in places):
                return places
        return None

    def _remember(self, check: Check, seen: Symptom, situation: Hashable, places: list[Symptom]) -> None:
        answers = self._answers(check, seen, situation)
        if all(_nodes(places) != _nodes(other) for other in answers):
            answers.append(places)

    def _earliest(self, check: Check, place: Symptom, situation: Hashable) -> Symptom:
        """Prefer a node further upstream that another case has shown for the same kind of fault.

        A faint difference passes the tolerance only some nodes after its source, and a large trace names no node.
        """
        if not check.compares or situation is None or place.node_is_certain:
            return place
        graph = self._variant.graph
        upstream = graph.ancestors(graph.nodes[place.node].output) if place.node in graph.nodes else None
        earlier = [known for answers in self._known.values() for places in answers for known in places]
        for known in earlier:
            if (known.kind, known.warning) != (place.kind, place.warning) or known.node not in graph.nodes:
                continue
            if upstream is None or not upstream.isdisjoint(graph.nodes[known.node].output):
                return known
        return place


def _nodes(places: list[Symptom]) -> list[str | None]:
    return [place.node for place in places]


def _shows_up_to(check: Check, run: Run, known: Symptom) -> bool:
    """Whether the model shows the fault when it ends at a known node."""
    if known.STOPS_A_TRACE:
        return False
    graph = run.variant.graph
    if known.node not in graph.nodes:
        return True
    part = run.on(run.variant.ending_at(filter(None, graph.outermost(known.node).output)))
    return part.outcome.ok and any(isinstance(seen, Symptom) for seen in check.detect(part))


def _innermost(check: Check, run: Run, seen: Symptom) -> list[Symptom]:
    """Locate a symptom. Where that blames a Loop or a Scan, the check is asked again about the body's first turn."""
    places = check.locate(run, seen)
    if check.ports or isinstance(seen, Misdeclared):
        return places
    return [_inside_body(check, run, place) or place for place in places]


def _inside_body(check: Check, run: Run, place: Symptom) -> Symptom | None:
    variant, graph = run.variant, run.variant.graph
    holder = graph.nodes.get(place.node or "")
    if holder is None or holder.op_type not in ("Loop", "Scan") or graph.scope[holder.name]:
        return None
    body = surgery.lift_body(variant.model, holder.name)
    if not body.graph.output:
        return None
    turn = run.on(unfold(variant.edited(body), run.feed))
    if not turn.outcome.ok:
        return None
    for seen in check.detect(turn):
        for inner in _innermost(check, turn, seen) if isinstance(seen, Symptom) else ():
            if any(name == holder.name for name, _ in graph.scope.get(inner.node or "", ())):
                return dataclasses.replace(place, node=inner.node, origin=inner.origin, cause=inner.cause)
    return None
