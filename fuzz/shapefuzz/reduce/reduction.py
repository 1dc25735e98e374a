"""Holds the simplest reproducer so far. Passes propose candidates to it, and it has each one judged."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hypothesis_onnx.model.graph import reads
from shapefuzz.checks import CHECKS
from shapefuzz.checks.check import Ports
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Symptom
from shapefuzz.model import surgery
from shapefuzz.model.tracing import Trace, Tracer
from shapefuzz.model.variant import Variant
from shapefuzz.reduce.judging import Judge
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.search.oracle import Oracle

Item = TypeVar("Item", bound=Hashable)
# Up to this many nodes, a graph is cheap enough to be tried node by node.
FEW_NODES = 30


class Traces(NamedTuple):
    """The shape of each value under the two feeds. With no passing feed, both are those of the failing one."""

    failing: Trace
    passing: Trace


def ports_of(symptom: Symptom) -> Ports | None:
    """What a reduced model must keep for a check that makes feeds of other shapes. None for any other fault."""
    check = CHECKS.get(symptom.kind)
    return check.ports(symptom) if check and check.ports else None


class Reduction:
    """One fault's reduction in progress, which begins with the reproducer `start` and stops when `budget` is spent.

    `oracle` has the whole model and the checks, by which a candidate is judged to show the same `fault`.
    """

    def __init__(self, oracle: Oracle, fault: Fault, start: Reproducer, budget: Budget, is_quick: bool) -> None:
        self.best = start
        # As the best reproducer shows it, which may be in another output than at first.
        self.symptom = fault.symptom
        self.node = fault.symptom.node
        # The node that a person would fix, if it is known. Whatever lies above it can go.
        self.cause = fault.cause.node if fault.cause else None
        # The nodes that every candidate must keep.
        self.protected = {name for name in (self.node, self.cause, fault.symptom.origin) if name}
        self.budget = budget
        # Each pass gets one turn, and no edit is tried half by half.
        self.is_quick = is_quick
        ports = ports_of(fault.symptom)
        # For each value that is carried from call to call, the output that must stay as long as it does.
        self.carried: Mapping[str, str] = ports.carried if ports else {}
        self._whole = oracle.variant
        self._judge = Judge(oracle, fault.symptom, start.passing)
        # The best reproducer, which stays loaded.
        self.variant = self._variant_of(start)
        self._refused_candidates: set[int] = set()
        self._refused_ideas: set[Hashable] = set()
        self._examined: dict[str, Reproducer] = {}
        self._traces: Traces | None = None

    def accept(self, candidate: Reproducer, simpler: bool = True, keeps_values: bool = False) -> bool:
        """Make a candidate the best if it shows the same fault and its passing input still passes. Return whether so.

        It must also be simpler, unless `simpler` is False. `keeps_values` says that each value which is left is what it
        was, so that the traces still hold. Raises OutOfTime.
        """
        if not candidate.model.graph.output or not self.protected <= candidate.graph.nodes.keys():
            return False
        if simpler and not candidate.is_simpler_than(self.best):
            return False
        if candidate.fingerprint in self._refused_candidates:
            return False
        self.budget.check()
        variant = self._variant_of(candidate)
        symptom = self._judge.symptom_of(candidate, variant)
        if symptom is None:
            self._refused_candidates.add(candidate.fingerprint)
            return False
        self.best, self.symptom, self.variant = candidate, symptom, variant
        if not keeps_values:
            self._traces = None
        return True

    def attempt(self, idea: Hashable, edit: Callable[[], Reproducer | None], keeps_values: bool = False) -> bool:
        """Like `accept`, but the edit is not even made if the same idea was refused for an earlier reproducer.

        Each try loads a model, and what failed once mostly fails again. `forget_refusals` gives it another chance.
        """
        if self.was_refused(idea):
            return False
        candidate = edit()
        if candidate is not None and self.accept(candidate, keeps_values=keeps_values):
            return True
        self._refused_ideas.add(idea)
        return False

    def was_refused(self, idea: Hashable) -> bool:
        return idea in self._refused_ideas

    def forget_refusals(self) -> None:
        self._refused_ideas.clear()

    def is_new_for(self, purpose: str) -> bool:
        """Whether the best reproducer has changed since a pass with this purpose last asked."""
        is_new = self._examined.get(purpose) is not self.best
        self._examined[purpose] = self.best
        return is_new

    def accept_most(
        self, label: Hashable, items: Iterable[Item], edit: Callable[[Reproducer, Sequence[Item]], Reproducer]
    ) -> None:
        """Make an edit for as many of the items as will do: all at once, or else half by half.

        `label` names the edit, so that an item which was refused on its own can be left out the next time.
        """
        items = [item for item in items if not self.was_refused((label, item))]
        if not items or self.accept(edit(self.best, items)):
            return
        if len(items) == 1:
            self._refused_ideas.add((label, items[0]))
        elif not self.is_quick:
            middle = len(items) // 2
            self.accept_most(label, items[:middle], edit)
            self.accept_most(label, items[middle:], edit)

    def ending_at(self, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
        """Return a reproducer with these outputs, and with those that feed its carried inputs."""
        outputs = list(names)
        while self.carried:
            needed = self.carried.keys() & reproducer.graph.ancestors(outputs)
            missing = {self.carried[name] for name in needed}.difference(outputs)
            if not missing:
                break
            outputs += sorted(missing)
        return reproducer.with_model(surgery.with_outputs(reproducer.model, outputs))

    def below_protected(self) -> set[str]:
        """The values that the protected nodes make or lead to. To feed one of them would hide the fault."""
        graph = self.best.graph
        made = [value for name in self.protected for value in graph.outermost(name).output]
        return graph.descendants(made)

    def traces(self) -> Traces:
        """Trace the best reproducer under its two feeds, as far as the failing one gets. Raises OutOfTime."""
        if self._traces is None:
            self.budget.check()
            best = self.best
            ends = reads(best.graph.outermost(self.node)) if self.node and self.symptom.STOPS_A_TRACE else best.outputs
            tracer = Tracer(self.variant, ends)
            traces = [tracer(feed) or {} for feed in best.feeds]
            self._traces = Traces(traces[0], traces[-1])
        return self._traces

    def _variant_of(self, reproducer: Reproducer) -> Variant:
        variant = self._whole.edited(reproducer.model).with_semantics(reproducer.semantics)
        variant.graph = reproducer.graph  # it has been indexed already
        return variant
