"""Runs one recipe and judges it. It keeps no record of the cases: that is the search's business."""

from collections.abc import Collection, Hashable

from hypothesis_onnx.analysis import Guard
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.checks import COMPARING_KINDS, COSTLY_KINDS, KINDS, REFERENCE_KINDS, UNSTEADY
from shapefuzz.checks.runner import SLOW_SECONDS, CheckRunner, Observation
from shapefuzz.compare.references import Reference
from shapefuzz.compare.run import Criteria
from shapefuzz.core.budget import Budget
from shapefuzz.core.coverage import LimitFlag
from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Raised
from shapefuzz.core.verdicts import Verdict, symptoms_of
from shapefuzz.model import surgery
from shapefuzz.model.executor import Executor
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.costs import Costs
from shapefuzz.search.feeds import Feeds
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import Result
from shapefuzz.search.workload import Workloads, feed_bytes

# From this much estimated work on, loading a part of the graph costs less than running all of it.
_LONG_SECONDS = 5
_ENDLESS = Budget()


class Oracle:
    """`bases` has a small recipe that runs for each setting of the inputs that select branches, if any does run."""

    def __init__(
        self, variant: Variant, proof: Proof, bases: list[Recipe], settings: Settings, reference: Reference | None
    ) -> None:
        self.variant = variant
        self.proof = proof
        self.space = proof.space
        self.bases = bases
        self.settings = settings
        self._wanted = frozenset(filter(settings.wants, KINDS))
        self.checks = CheckRunner(variant, self._wanted, Criteria.of(settings, reference))
        self.workload = Workloads(proof.space, proof.analysis, variant.graph, variant.working.weight_bytes, bases)
        self.costs = Costs(proof.space, settings)
        self.feeds = Feeds(proof.space)
        # The graph up to each guard's node.
        self._parts: dict[str, Variant] = {}

    def with_executor(self, executor: Executor) -> "Oracle":
        """Return an oracle for the same model in other workers, which another thread may use."""
        variant = self.variant.with_executor(executor)
        return Oracle(variant, self.proof, self.bases, self.settings, self.checks.criteria.reference)

    def kinds(self, with_costly_checks: bool) -> frozenset[str]:
        """The kinds of fault to look for in a case."""
        kinds = self._wanted - INPUT_INDEPENDENT
        return kinds if with_costly_checks else kinds - COSTLY_KINDS

    def base_for(self, recipe: Recipe) -> Recipe | None:
        """The base that takes the same branch, or else any."""
        same_branch = [base for base in self.bases if self.space.branch(base) == self.space.branch(recipe)]
        return next(iter(same_branch or self.bases), None)

    def examine(
        self,
        recipe: Recipe,
        kinds: Collection[str],
        exact: bool = False,
        budget: Budget = _ENDLESS,
        observation: Observation | None = None,
    ) -> Result:
        """Run a recipe, ask these checks of it, and return the result with the node of each fault.

        With `exact`, nodes are found afresh, and not taken from similar cases. With an `observation`, it has been run.
        """
        space = self.space
        guard = self.proof.predict(recipe).guard
        if guard and (in_part := self._fails_in_part(recipe, guard)):
            return in_part
        memory = feed_bytes(space, recipe) if guard else self.workload(recipe).memory
        if memory > self.settings.memory:
            return Result("skipped", limit="--memory")

        kinds = self.suitable(recipe, kinds)
        observation = observation or self._run(recipe, kinds, budget)
        feed, outcome = observation.feed, observation.outcome
        situation = (
            None if exact else (space.unusual_input(recipe), space.branch(recipe), tuple(space.empty_dims(recipe)))
        )
        if outcome.ok:
            self.costs.note(recipe, outcome.seconds)
            return self._judged(observation, kinds, situation, budget)
        is_deadly = outcome.status in ("crash", "hang", "out_of_memory")
        if limit := self._limit_reached(recipe, outcome):
            return Result("skipped", limit=limit, is_deadly=is_deadly)
        if outcome.status not in self._wanted:
            return Result("failed", is_deadly=is_deadly)
        self.costs.hangs |= outcome.status == "hang"
        raised = _as_predicted(outcome, guard) or self.checks.raised(
            feed, outcome, situation, self.costs.timeout(recipe)
        )
        return Result("failed", (raised,), is_deadly=is_deadly)

    def _run(self, recipe: Recipe, kinds: Collection[str], budget: Budget) -> Observation:
        feed = self.feeds.make(recipe)
        outcome = self.checks.run(feed, kinds, self.costs.timeout(recipe), self.costs.soft_timeout(budget.left))
        return Observation(feed, outcome)

    def suitable(self, recipe: Recipe, kinds: Collection[str]) -> set[str]:
        """Those of the checks that can say something about this input."""
        kinds, unusual = set(kinds), self.space.unusual_input(recipe)
        if self.space.empty_dims(recipe) and (unusual is None or unusual.is_empty):
            # Nothing can be derived from it, but it is where a kernel is likeliest to leave its result unwritten.
            return kinds - COSTLY_KINDS | (self._wanted & {UNSTEADY} if kinds else set())
        if unusual:  # noise grows with the values, so numbers are compared only on ordinary ones
            kinds -= COMPARING_KINDS - REFERENCE_KINDS if unusual.is_left_padding else COMPARING_KINDS
        if self.proof.predict(recipe).guard and self.proof.is_of_target and self.proof.broken_by(recipe):
            # Should it run after all, the one question is whether the optimiser has rewritten the node.
            kinds = kinds - COSTLY_KINDS | self._wanted & {"optimizer_mismatch"}
        return kinds

    def _judged(self, observation: Observation, kinds: set[str], situation: Hashable, budget: Budget) -> Result:
        """Ask the checks of these kinds about a run that returned, and sum up their verdicts.

        After a slow run the costly checks are asked one by one, so that the budget can end between them. The result
        then names --time as its limit.
        """
        rounds = [kinds]
        if observation.outcome.seconds > SLOW_SECONDS:
            rounds = [kinds - COSTLY_KINDS, *({kind} for kind in KINDS if kind in kinds & COSTLY_KINDS)]
        verdicts: dict[str, Verdict] = {}
        while rounds and (not verdicts or budget.left > 0):
            verdicts |= self.checks.judge(observation, rounds.pop(0), situation)
        symptoms = symptoms_of(verdicts)
        has_failure = any(symptom.warning is None for symptom in symptoms)
        return Result(
            "failed" if has_failure else "passed", symptoms, True, verdicts, limit="--time" if rounds else None
        )

    def _fails_in_part(self, recipe: Recipe, guard: Guard) -> Result | None:
        """For a large case that should fail, run only the nodes that lead to its guard, and make only their inputs."""
        work, graph = self.workload(recipe), self.variant.graph
        if "error" not in self._wanted or (work.seconds < _LONG_SECONDS and work.memory <= self.settings.memory):
            return None
        if guard.node not in self._parts:
            ends = [name for name in graph.outermost(guard.node).output if name]
            self._parts[guard.node] = self.variant.edited(surgery.with_outputs(self.variant.model, ends))
        part = self._parts[guard.node]
        names = {port.name for port in part.inputs}
        if feed_bytes(self.space, recipe, names) > self.settings.memory:
            return None
        raised = _as_predicted(part.run(self.space.feed(recipe, names), optimise=False), guard)
        return Result("failed", (raised,)) if raised else None

    def _limit_reached(self, recipe: Recipe, outcome: Outcome) -> LimitFlag | None:
        """The limit that a case ran into, if it is merely too big."""
        if outcome.status == "abandoned":
            return "--time"
        if outcome.status not in ("hang", "out_of_memory") or not self.costs.explains(recipe, outcome):
            return None
        if self.settings.target.is_accelerated and messages.is_out_of_memory(outcome.message):
            return "the device"
        return "--timeout" if outcome.status == "hang" else "--memory"


def _as_predicted(outcome: Outcome, guard: Guard | None) -> Raised | None:
    """Return the symptom of an error at the very node whose guard was to break, or None for any other outcome.

    Where the runtime and the graph name the same node, no second run is needed to find it.
    """
    if guard and outcome.status == "error" and guard.node in outcome.nodes[:1]:
        return Raised(kind="error", message=outcome.said, node=guard.node)
    return None
