"""Puts the checks to a run, and gives a verdict for each."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, cached_property, partial

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import CHECKS, COMPARING_KINDS, KINDS_OF_VALUES, nondeterministic, output_shape, raised
from shapefuzz.checks.check import Check, DoesNotApply, Run, Seen, StatedTolerance
from shapefuzz.checks.numbers import DYNAMIC_QUANTISERS, Quantised
from shapefuzz.core.verdicts import Fail, Identity, NotChecked, Pass, Raised, Symptom, Verdict
from shapefuzz.model import surgery
from shapefuzz.model.dequantising import with_float_activations
from shapefuzz.model.tracing import unfold
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

_SHIFTING = NotChecked("one input gives different results")
# Once quantisation has explained so many cases of a check, and no case was left over, it is taken to explain them all.
_MOST_ACQUITTALS = 6
_UNSTEADY = nondeterministic.CHECK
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
        self._reasons: dict[str, NotChecked | None] = {}
        self._places: dict[tuple[Hashable, ...], list[Symptom | None]] = {}
        # The failures that were seen where the model gives the same values again.
        self._believed: set[Identity] = set()
        # By check: the cases that quantisation explained, and the checks with a case that it did not.
        self._acquittals: Counter[str] = Counter()
        self._convicted: set[str] = set()

    @cached_property
    def _refusals(self) -> dict[str, NotChecked]:
        return {kind: why for kind in self._wanted if (why := self._refusal(kind))}

    def _refusal(self, kind: str) -> NotChecked | None:
        if kind not in self._reasons:
            self._reasons[kind] = CHECKS[kind].rules_out(self.variant)
        return self._reasons[kind]

    def ruled_out(self, were_named: bool) -> dict[str, NotChecked]:
        """The checks that were wanted, and cannot be made. Unless the user named them, they must have a question."""
        return {kind: why for kind, why in self._refusals.items() if were_named or not isinstance(why, DoesNotApply)}

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(self._wanted.keys() - self._refusals.keys())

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
        seen = Raised(kind=outcome.status, message=outcome.said)
        locate = partial(raised.by_bisection, self.variant, feed, outcome, timeout)

        def explains(known: Symptom | None) -> bool:
            node = known.node if known else None
            return node is None or raised.shows_up_to(self.variant, node, feed, outcome, timeout)

        place = self._recalled(seen, situation, locate, explains)
        return dataclasses.replace(seen, node=place.node if place else None)

    def judge(self, feed: Feed, outcome: Outcome, kinds: Collection[str], situation: Hashable) -> Verdicts:
        """Where one input gives different results, no other check of the values can tell anything."""
        run = Run(self.variant, feed, outcome, self.stated)
        verdicts: dict[str, Verdict] = {}

        @cache
        def is_steady() -> bool:
            verdict = self._verdict(_UNSTEADY, run, nondeterministic.detect(run, is_suspect=True), situation)
            if _failures(verdict) and _UNSTEADY.kind in self._wanted:
                verdicts[_UNSTEADY.kind] = verdict
            return not _failures(verdict)

        for kind, check in self._wanted.items():
            if kind not in kinds or kind in verdicts:
                continue
            needs_steady = kind in KINDS_OF_VALUES
            if needs_steady and _failures(verdicts.get(_UNSTEADY.kind)):
                verdicts[kind] = _SHIFTING
                continue
            verdicts[kind] = self._refusal(kind) or self._verdict(check, run, check.detect(run), situation)
            failures = _failures(verdicts[kind]) if needs_steady else set()
            if failures - self._believed or (failures and situation is None):
                if is_steady():
                    self._believed |= failures
                else:
                    verdicts[kind] = _SHIFTING
        return verdicts

    def _verdict(self, check: Check, run: Run, found: Seen, situation: Hashable) -> Verdict:
        """A failure holds the symptoms up to the first that is more than a warning."""
        symptoms: list[Symptom] = []
        unchecked = None
        unfolded = cache(lambda: run if check.ports else run._replace(variant=unfold(run.variant, run.feed)))
        for seen in found:
            if isinstance(seen, NotChecked):
                unchecked = seen
                continue
            if (place := self._place(check, run, unfolded, seen, situation)) is None:
                continue
            node = self.variant.graph.nodes.get(place.node or "")
            is_at_a_quantiser = check.compares and node and node.op_type in DYNAMIC_QUANTISERS
            if is_at_a_quantiser and place.caveat and not isinstance(place.caveat, Quantised):
                place = dataclasses.replace(place, caveat=Quantised())
            if isinstance(place.caveat, Quantised) and (real := self._without_quantisation(check, run, situation)):
                seen = place = real
            at, origin = (name if name in self.variant.graph.nodes else None for name in (place.node, place.origin))
            symptoms.append(dataclasses.replace(seen, node=at, origin=origin, caveat=place.caveat))
            if check.asked == "some cases" or (check.asked == "every case" and place.caveat is None):
                break
        if symptoms:
            return Fail(tuple(symptoms))
        return Pass(is_trivial=True) if isinstance(unchecked, DoesNotApply) else unchecked or Pass()

    def _without_quantisation(self, check: Check, run: Run, situation: Hashable) -> Symptom | None:
        """Quantisation explains a difference only if that is gone once the activations are floats."""
        explains_all = check.kind not in self._convicted and self._acquittals[check.kind] >= _MOST_ACQUITTALS
        if situation is not None and explains_all:
            return None
        plain = self._on_floats
        outcome = plain.run(run.feed, data=True) if DYNAMIC_QUANTISERS.isdisjoint(plain.graph.ops) else None
        if outcome and outcome.ok:
            # Its places are its own, or one that quantisation explained would be recalled.
            again, apart = Run(plain, run.feed, outcome, run.stated), None if situation is None else (plain, situation)
            verdict = self._verdict(check, again, check.detect(again), apart)
            if isinstance(verdict, Fail):
                self._convicted.add(check.kind)
                return verdict.symptoms[0]
        self._acquittals[check.kind] += 1
        return None

    @cached_property
    def _on_floats(self) -> Variant:
        return self.variant.edited(with_float_activations(self.variant.graph))

    def _place(
        self, check: Check, run: Run, unfolded: Callable[[], Run], seen: Symptom, situation: Hashable
    ) -> Symptom | None:
        is_slow = check.is_slow_to_locate or check.needs_reference
        is_fixed = check.has_one_place and "If" not in self.variant.graph.ops and situation is not None

        def explains(known: Symptom | None) -> bool:
            if known is None:
                return is_slow
            return bool(known.caveat) or is_fixed or (is_slow and _shows_up_to(check, run, known))

        place = self._recalled(
            seen, () if is_fixed else situation, lambda: _innermost(check, unfolded(), seen), explains
        )
        return self._source_of(place) if place and check.compares and situation is not None else place

    def _source_of(self, place: Symptom) -> Symptom:
        """A faint difference passes the tolerance some nodes after its source, and a large trace names no node."""
        graph = self.variant.graph
        upstream = graph.ancestors(graph.nodes[place.node].output) if place.node in graph.nodes else None
        for known in (known for places in self._places.values() for known in places):
            is_alike = known and (known.kind, known.caveat) == (place.kind, place.caveat)
            node = graph.nodes.get(known.node or "") if known and is_alike else None
            if known and node and (upstream is None or not upstream.isdisjoint(node.output)):
                return known
        return place

    def _recalled(
        self,
        seen: Symptom,
        situation: Hashable,
        locate: Callable[[], Symptom | None],
        explains: Callable[[Symptom | None], bool],
    ) -> Symptom | None:
        """A second fault must not hide behind the first, so a known place serves only if it explains this case."""
        if situation is None:
            return locate()
        known = self._places.setdefault((seen.kind, seen.manner, seen.output, seen.caveat, situation), [])
        for place in known:
            if explains(place):
                return place
        place = locate()
        if not any((place and place.node) == (other and other.node) for other in known):
            known.append(place)
        return place


def _failures(verdict: Verdict | None) -> set[Identity]:
    return {seen.identity for seen in verdict.symptoms if not seen.caveat} if isinstance(verdict, Fail) else set()


def _shows_up_to(check: Check, run: Run, known: Symptom) -> bool:
    """Whether the model shows the fault when it ends at a node."""
    if known.node not in run.variant.graph.nodes or known.STOPS_A_TRACE:
        return not known.STOPS_A_TRACE
    part = run.variant.ending_at(filter(None, run.variant.graph.outermost(known.node).output))
    outcome = part.run(run.feed, data=True)
    found = check.detect(run._replace(variant=part, outcome=outcome)) if outcome.ok else ()
    return any(isinstance(seen, Symptom) for seen in found)


def _innermost(check: Check, run: Run, seen: Symptom) -> Symptom | None:
    """Where a check blames a Loop or a Scan, ask it again about the first turn of the body."""
    variant, feed = run.variant, run.feed
    place = check.locate(variant, feed, seen)
    holder = variant.graph.nodes.get(place.node or "") if place and not check.ports else None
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
