"""Gives each symptom its node. Looking for a node is slow, so those of earlier cases are tried first."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.ops import has_trait
from shapefuzz.checks.check import Check
from shapefuzz.compare.run import Run
from shapefuzz.core.symptoms import Misdeclared, Raised, Symptom
from shapefuzz.model import blaming, surgery
from shapefuzz.model.tracing import unfold
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

# What looking for a symptom's nodes has given: the symptom once for each faulty node. It is empty if a control
# showed that there is no fault.
Places = list[Symptom]
_ANY_SITUATION = ()


class Locator:
    """Finds the node of each symptom, and remembers it for later cases.

    A `situation` is equal for cases that are so alike that a node found for one is worth trying for the next. With None
    for a situation, no node is taken over without proof that it is the one.
    """

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        # For each sort of symptom in each situation, the different answers that it has had.
        self._answers: dict[Hashable, list[Places]] = {}
        # For each sort of crash or hang, the nodes that it was traced to in any situation.
        self._blamed: defaultdict[Hashable, list[str]] = defaultdict(list)
        self._expected: Symptom | None = None

    @contextlib.contextmanager
    def expecting(self, symptom: Symptom) -> Iterator[None]:
        """While triage runs one fault at many sizes, only ask whether that fault's own node shows it."""
        self._expected = symptom
        try:
            yield
        finally:
            self._expected = None

    def raised(self, feed: Feed, outcome: Outcome, situation: Hashable, timeout: float) -> Raised:
        """Return the symptom of a run that did not return, with its node."""
        variant = self._variant
        if named := blaming.as_named(variant, feed, outcome):
            return named
        failed = blaming.FailedRun(feed, outcome, timeout)
        seen = Raised(kind=outcome.status, message=outcome.said)
        answers = self._answers_for(seen, situation)
        for (earlier,) in answers:
            if earlier.node is None or blaming.shows_up_to(variant, earlier.node, failed):
                return dataclasses.replace(seen, node=earlier.node)
        found = self._blame(seen, failed)
        answers.append([found])
        return found

    def _blame(self, seen: Raised, failed: blaming.FailedRun) -> Raised:
        """Return a symptom with the node that failed. Nodes that were blamed before are tried ahead of a bisection."""
        blamed = self._blamed[seen.kind, seen.signature]
        for node in blamed:
            if blaming.is_to_blame(self._variant, node, failed):
                return dataclasses.replace(seen, node=node)
        found = blaming.by_bisection(self._variant, failed)
        if found.node and found.node in self._variant.graph.nodes and found.node not in blamed:
            blamed.append(found.node)
        return found

    def locate(self, check: Check, run: Run, symptoms: list[Symptom], situation: Hashable) -> list[Symptom]:
        """Return one symptom for each faulty node. An output that a blamed node leads to is explained by that node."""
        graph = self._variant.graph
        is_asked_once = check.asked == "once"
        unfolded = cache(lambda: run if check.ports else run._replace(variant=unfold(run.variant, run.feed)))
        located: dict[Hashable, Symptom] = {}
        # The values behind a blamed node, for failures (None) and for each reason for a warning.
        explained: defaultdict[Hashable, set[str]] = defaultdict(set)
        for seen in symptoms:
            if seen.output in explained[None] or seen.output in explained[seen.warning]:
                continue
            for place in self._places(check, run, unfolded, seen, situation):
                symptom = self._with_place(seen, self._earliest(check, place, situation))
                # Different inputs may be at fault at one node, and with no node there is nothing to tell faults apart.
                key = (symptom.node, symptom.warning, symptom.signature if is_asked_once else None)
                located.setdefault(key, symptom)
                if symptom.node and not is_asked_once and not isinstance(symptom, Misdeclared):
                    explained[symptom.warning] |= graph.descendants(graph.nodes[symptom.node].output, by_value=True)
        return list(located.values())

    def _places(
        self, check: Check, run: Run, unfolded: Callable[[], Run], seen: Symptom, situation: Hashable
    ) -> Places:
        """Return the symptom once for each node that is at fault, found in the cheapest way that will do.

        An earlier answer is tried first, then the node that triage expects, and only then a new search. `unfolded`
        gives the run on which to search: for most checks, one with each If replaced by the branch that was taken.
        """
        # Where the node does not depend on the input, all situations share one list of answers.
        is_shared = situation is not None and self._has_one_place(check)
        answers = self._answers_for(seen, _ANY_SITUATION if is_shared else situation)
        for places in answers:
            if self._explains(check, run, places):
                return places
        expected = self._expected if situation is not None and self._may_be_expected(check, seen) else None
        if expected and _shows_at_its_node(check, run, seen, expected):
            return [expected]
        places = _innermost(check, unfolded(), seen)
        if expected and expected.node in _nodes(places):  # its own result does not show it, so asking is in vain
            self._expected = None
        if all(_nodes(places) != _nodes(other) for other in answers):
            answers.append(places)
        return places

    def _answers_for(self, seen: Symptom, situation: Hashable) -> list[Places]:
        """Return the nodes found earlier for such a symptom in this situation, as a list that the caller adds to."""
        if situation is None:
            return []
        return self._answers.setdefault((seen.kind, seen.signature, seen.output, seen.warning, situation), [])

    def _has_one_place(self, check: Check) -> bool:
        """Whether the check's symptom in one output comes from the same node for every input."""
        return check.has_one_place and "If" not in self._variant.graph.ops

    def _explains(self, check: Check, run: Run, places: Places) -> bool:
        """Whether an earlier answer will do for this case too. A second fault must not hide behind the first."""
        are_warnings = bool(places) and all(place.warning for place in places)
        if self._has_one_place(check) or are_warnings:
            return True
        is_slow = check.is_slow_to_locate or check.needs_reference
        return is_slow and all(_shows_up_to(check, run, place) for place in places)

    def _may_be_expected(self, check: Check, seen: Symptom) -> bool:
        """Whether a symptom could be the fault that triage is running, going by its kind, output and warning."""
        expected = self._expected
        if expected is None or expected.node not in self._variant.graph.nodes or not check.compares:
            return False
        return (seen.kind, seen.output, seen.warning) == (expected.kind, expected.output, expected.warning)

    def _with_place(self, seen: Symptom, place: Symptom) -> Symptom:
        """Return the symptom `seen` with the node, the origin, the cause and the warning of `place`.

        `place` may have been found for another case, or in an edited copy. A node that only the copy has is left out.
        """
        nodes = self._variant.graph.nodes
        return dataclasses.replace(
            seen,
            node=place.node if place.node in nodes else None,
            origin=place.origin if place.origin in nodes else None,
            cause=place.cause,
            warning=place.warning,
        )

    def _earliest(self, check: Check, place: Symptom, situation: Hashable) -> Symptom:
        """Return `place`, or one further upstream that another case has shown for the same kind of fault.

        A faint difference exceeds the tolerance only some nodes after its source, and a large trace names no node.
        """
        if not check.compares or situation is None or place.node_is_certain:
            return place
        graph = self._variant.graph
        upstream = graph.ancestors(graph.nodes[place.node].output) if place.node in graph.nodes else None
        for known in self._known_places():
            if (known.kind, known.warning) != (place.kind, place.warning) or known.node not in graph.nodes:
                continue
            if upstream is None or not upstream.isdisjoint(graph.nodes[known.node].output):
                return known
        return place

    def _known_places(self) -> Iterator[Symptom]:
        for answers in self._answers.values():
            for places in answers:
                yield from places


def _nodes(places: Places) -> list[str | None]:
    return [place.node for place in places]


def _shows_up_to(check: Check, run: Run, known: Symptom) -> bool:
    """Whether the model shows the fault when it ends at a known node.

    If so, the node that was found for an earlier case will do for this one, and a slow search is saved.
    """
    if known.STOPS_A_TRACE:
        return False
    graph = run.variant.graph
    if known.node not in graph.nodes:
        return True
    part = run.on(run.variant.ending_at(filter(None, graph.outermost(known.node).output)))
    return part.outcome.ok and any(isinstance(seen, Symptom) for seen in check.detect(part))


def _shows_at_its_node(check: Check, run: Run, seen: Symptom, expected: Symptom) -> bool:
    """Whether this run shows the fault at the node where it is expected.

    Most checks are asked of the model cut off at that node. One with `ports` needs the model's own inputs and outputs,
    so it follows that node's result upstream instead.
    """
    if not check.ports:
        return _shows_up_to(check, run, expected)
    graph = run.variant.graph
    if expected.node not in graph.nodes or graph.scope[expected.node]:
        return False
    at_node = dataclasses.replace(seen, output=graph.nodes[expected.node].output[0])
    return expected.node in _nodes(check.locate(run, at_node))


def _innermost(check: Check, run: Run, seen: Symptom) -> Places:
    """Locate a symptom. Where that blames a Loop or a Scan, the check is asked again about the body's first turn."""
    places = check.locate(run, seen)
    if check.ports or isinstance(seen, Misdeclared):
        return places
    return [_inside_body(check, run, place) or place for place in places]


def _inside_body(check: Check, run: Run, place: Symptom) -> Symptom | None:
    """If `place` blames a Loop or a Scan, return it with the node of the body that is at fault in the first turn.

    It is None for any other node, or if the first turn alone does not show the fault.
    """
    variant, graph = run.variant, run.variant.graph
    holder = graph.nodes.get(place.node or "")
    if holder is None or not has_trait(holder, "loops") or graph.scope[holder.name]:
        return None
    body = surgery.lift_body(variant.model, holder.name)
    if not body.graph.output:
        return None
    turn = run.on(unfold(variant.edited(body), run.feed))
    if not turn.outcome.ok:
        return None
    for seen in check.detect(turn):
        if not isinstance(seen, Symptom):
            continue
        for inner in _innermost(check, turn, seen):
            holders = [name for name, _ in graph.scope.get(inner.node or "", ())]
            if holder.name in holders:
                return dataclasses.replace(place, node=inner.node, origin=inner.origin, cause=inner.cause)
    return None
