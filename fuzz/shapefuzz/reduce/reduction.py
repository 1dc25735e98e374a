"""Holds the simplest reproducer so far, and asks each candidate the one question."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import reads
from shapefuzz.checks import CHECKS
from shapefuzz.checks.check import Check, Ports
from shapefuzz.checks.runner import CheckRunner
from shapefuzz.compare.run import Run
from shapefuzz.core.budget import Budget
from shapefuzz.core.symptoms import Misdeclared, Raised, Symptom
from shapefuzz.core.verdicts import symptoms_of
from shapefuzz.model import blaming, surgery
from shapefuzz.model.tracing import Trace, Tracer
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.triage.evidence import Evidence

Item = TypeVar("Item")
# A hang is believed once the failing input has taken this many times as long as the passing one.
_HANG_FACTOR = 50
_SHORTEST_HANG = 0.2


class Reduction:
    def __init__(
        self, evidence: Evidence, start: Reproducer, cause: str | None, budget: Budget, is_quick: bool
    ) -> None:
        self.best = start
        # As the best reproducer shows it, which may be in another output than at first.
        self.symptom = evidence.symptom
        self.node = evidence.symptom.node
        # With the cause in hand, whatever lies above it can go.
        self.knows_cause = cause is not None
        self.protected = {name for name in (self.node, cause, evidence.symptom.origin) if name}
        self.budget = budget
        self.is_quick = is_quick
        check = CHECKS.get(self.symptom.kind)
        self.ports: Ports | None = check.ports(self.symptom) if check and check.ports else None
        self._evidence = evidence
        self._variant = evidence.variant
        self._variant = self.variant(start)
        # Passes come round again, and propose what they proposed before.
        self._refused: set[int] = set()
        self._traced: tuple[Reproducer, Trace, Trace] | None = None

    def variant(self, reproducer: Reproducer) -> Variant:
        """The best one stays loaded."""
        if self._variant.model is reproducer.model and reproducer is self.best:
            return self._variant
        variant = self._evidence.variant.edited(reproducer.model).with_semantics(reproducer.semantics)
        variant.graph = reproducer.graph
        return variant

    def accept(self, candidate: Reproducer, simpler: bool = True) -> bool:
        """Keep a candidate that is simpler, is still the same finding, and whose passing input still passes."""
        if not candidate.model.graph.output or not self.protected <= candidate.graph.nodes.keys():
            return False
        candidate = self._with_kept_inputs(candidate)
        if simpler and candidate.complexity >= self.best.complexity:
            return False
        if candidate.fingerprint in self._refused:
            return False
        self.budget.check()
        if (symptom := self._symptom(candidate, variant := self.variant(candidate))) is None:
            self._refused.add(candidate.fingerprint)
            return False
        self.best, self.symptom, self._variant = candidate, symptom, variant
        return True

    def _with_kept_inputs(self, candidate: Reproducer) -> Reproducer:
        """That no node reads one of them may be the very fault."""
        names = set(self.ports.inputs if self.ports else ()) - candidate.failing.keys()
        if not (lost := [value for value in self.best.model.graph.input if value.name in names]):
            return candidate
        candidate.model.graph.input.extend(lost)
        best = self.best
        return dataclasses.replace(
            candidate,
            failing=best.failing | candidate.failing,
            passing=best.passing and best.passing | (candidate.passing or {}),
        ).with_model(candidate.model)

    def ending_at(self, names: Sequence[str]) -> Reproducer:
        """The best reproducer with these outputs, and with those that its inputs need."""
        carried, names = self.ports.carried if self.ports else {}, list(names)
        while more := {carried[name] for name in carried.keys() & self.best.graph.ancestors(names)} - set(names):
            names += sorted(more)
        return self.best.with_model(surgery.with_outputs(self.best.model, names))

    def accept_most(self, items: Sequence[Item], edit: Callable[[Reproducer, Sequence[Item]], Reproducer]) -> None:
        """Make an edit for as many of the items as will do: all at once, or else half by half."""
        if items and not self.accept(edit(self.best, items)) and len(items) > 1 and not self.is_quick:
            self.accept_most(items[: len(items) // 2], edit)
            self.accept_most(items[len(items) // 2 :], edit)

    def traces(self) -> tuple[Trace, Trace]:
        """The best reproducer's values under its two feeds, as far as the failing one gets."""
        best = self.best
        if self._traced is None or self._traced[0] is not best:
            self.budget.check()
            ends = [value.name for value in best.model.graph.output]
            if self.symptom.STOPS_A_TRACE and self.node:
                ends = reads(best.graph.outermost(self.node))
            tracer = Tracer(self.variant(best), ends)
            bad = tracer(best.failing) or {}
            self._traced = best, bad, bad if best.passing is None else tracer(best.passing) or {}
        return self._traced[1:]

    @cached_property
    def _guards(self) -> list[Check]:
        """What the passing input must pass. No edit may make an output break its declared shape, either."""
        evidence, kind = self._evidence, self.symptom.kind
        if kind not in CHECKS or evidence.passing is None:
            return []
        outcome = evidence.variant.run(evidence.passing)
        shapes = CHECKS[Misdeclared.kind]
        is_misdeclared = self._fails(shapes, evidence.variant, evidence.passing, outcome)
        return [CHECKS[kind], *[shapes] * (not is_misdeclared and kind != shapes.kind)]

    def _fails(self, check: Check, variant: Variant, feed: Feed, outcome: Outcome) -> bool:
        return any(
            isinstance(seen, Symptom) for seen in check.detect(Run(variant, feed, outcome, self._evidence.criteria))
        )

    def _symptom(self, candidate: Reproducer, variant: Variant) -> Symptom | None:
        kind = self.symptom.kind
        passed = Outcome("ok")
        if candidate.passing is not None:
            passed = variant.run(candidate.passing, data=kind in CHECKS)
            if not passed.ok or any(self._fails(check, variant, candidate.passing, passed) for check in self._guards):
                return None
        if kind in CHECKS:
            outcome = variant.run(candidate.failing, data=True)
            checks = CheckRunner(variant, [kind], self._evidence.criteria)
            seen = symptoms_of(checks.judge(candidate.failing, outcome, [kind], None)) if outcome.ok else ()
            return next(filter(self._is_alike, seen), None)
        quick = kind == "hang" and candidate.passing is not None
        outcome = variant.run(candidate.failing, timeout=max(_SHORTEST_HANG, _HANG_FACTOR * passed.seconds) * quick)
        if outcome.status != kind:
            return None
        symptom = Raised(kind=kind, message=outcome.said, node=self.node)
        # Unless the runtime names the node at once, it takes a second session to ask.
        if self.node not in outcome.nodes[:1] or not self._says_the_same(symptom, candidate):
            symptom = blaming.as_named(variant, candidate.failing, outcome) or symptom
        if kind == "hang" or (symptom.node == self.node and self._says_the_same(symptom, candidate)):
            return symptom
        return None

    def _is_alike(self, symptom: Symptom) -> bool:
        first = self.symptom
        is_in_place = symptom.node == self.node or symptom.kind == "interface"
        return is_in_place and (symptom.signature, symptom.warning) == (first.signature, first.warning)

    def _says_the_same(self, symptom: Raised, candidate: Reproducer) -> bool:
        if candidate.passing is None and symptom.kind != "crash":  # nothing else shows that an edit made no new fault
            return isinstance(self.symptom, Raised) and symptom.message == self.symptom.message
        return symptom.signature == self.symptom.signature
