"""Candidates that one rule explains are one finding."""

from dataclasses import dataclass

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.ops import has_any_trait
from hypothesis_onnx.shapes.conditions import all_of
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import TooComplexError
from shapefuzz.checks import UNSTEADY
from shapefuzz.core.faults import Fault
from shapefuzz.core.rules import Limit
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import Results, showing


@dataclass(frozen=True)
class Group:
    """Candidates at several nodes that have one explanation. Only the leader is shrunk and saved."""

    # The leader comes first: the node that the other guards only clear the way for.
    candidates: list[Fault]
    # The parts of the graph's limits that their inputs break, or else the dims whose being empty is enough.
    limits: frozenset[Limit] = frozenset()
    empty: frozenset[str] = frozenset()

    @property
    def leader(self) -> Fault:
        return self.candidates[0]

    def overlaps(self, other: "Group") -> bool:
        """Whether the two tell of one fault: they are of one kind, and share a limit, an empty dim or a drift."""
        ours, theirs = self.leader.symptom, other.leader.symptom
        if ours.kind != theirs.kind or self.leader.warning != other.leader.warning:
            return False
        is_one_drift = ours.is_diffuse and theirs.is_diffuse and ours.output == theirs.output
        return is_one_drift or bool(self.limits & other.limits or self.empty & other.empty)


def groups_of(candidates: list[Fault], oracle: Oracle, results: Results) -> list[Group]:
    """Gather the faults that the search met into one group for each finding, the most urgent first."""
    groups: list[Group] = []
    for candidate in candidates:
        own = Group([candidate], _limits(candidate, oracle, results), _empty_dims(candidate, oracle, results))
        overlapping = [group for group in groups if group.overlaps(own)]
        if own.empty:  # the nodes that refuse one empty dim differ from those that refuse another
            overlapping = overlapping[:1]
        groups = [group for group in groups if group not in overlapping]
        groups.append(_merged([*overlapping, own], oracle))
    return sorted(_with_echoes_joined(groups, oracle, results), key=_urgency)


def _with_echoes_joined(groups: list[Group], oracle: Oracle, results: Results) -> list[Group]:
    """Put each group that only echoes the mixing at an earlier node into that node's group."""
    joined = list(groups)
    for later in groups:
        earlier = next((group for group in joined if _is_echo(later.leader, group.leader, oracle, results)), None)
        if earlier:
            own = next(group for group in joined if group.leader is later.leader)
            joined[joined.index(earlier)] = Group([*earlier.candidates, *own.candidates])
            joined.remove(own)
    return joined


def _is_echo(later: Fault, earlier: Fault, oracle: Oracle, results: Results) -> bool:
    """Whether samples mix at a node behind another, at sizes where they mix at that one too.

    The later must have the same operator, or one that mostly just passes on what it gets.
    Only the values then decide at which of the two the difference is first large enough to be seen.
    """
    behind, ahead = later.symptom, earlier.symptom
    if not behind.kind == ahead.kind == "batch_mixing" or later.warning != earlier.warning:
        return False
    if behind.node is None or ahead.node is None:
        return False
    graph = oracle.variant.graph
    node, first = graph.nodes[behind.node], graph.nodes[ahead.node]
    only_passes_on = not behind.node_is_certain and has_any_trait(node, "broadcasts", "amplifies", "picks positions")
    if not (only_passes_on or node.op_type == first.op_type) or graph.ancestors(node.input).isdisjoint(first.output):
        return False
    if all(map(oracle.proof.works_along_every_batch, (behind.node, ahead.node))):
        return True
    return any(recipe.sizes == later.failing.sizes for recipe in showing(results, ahead.identity))


def _merged(groups: list[Group], oracle: Oracle) -> Group:
    """Join groups into one. Where limits explain it, the node whose guard a run meets last is the leader."""
    candidates = [candidate for group in groups for candidate in group.candidates]
    limits = frozenset(limit for group in groups for limit in group.limits)
    empty = frozenset(label for group in groups for label in group.empty)
    if limits:
        candidates.sort(key=lambda candidate: -oracle.proof.order_of(candidate.symptom.node))
    return Group(candidates, limits, empty)


def _urgency(group: Group) -> tuple[bool, bool]:
    """Failures come first, and among them results that vary, since those may explain others."""
    return group.leader.warning is not None, group.leader.symptom.kind != UNSTEADY


def _limits(candidate: Fault, oracle: Oracle, results: Results) -> frozenset[Limit]:
    """Return the fewest parts of the graph's limits that explain an error.

    There are none if the error also shows on a plain input that keeps all limits.
    """
    space, symptom = oracle.space, candidate.symptom
    if symptom.kind not in ("error", "crash") or space.empty_dims(candidate.failing) or not oracle.bases:
        return frozenset()
    plain = [base.patterns for base in oracle.bases]
    recipes = [recipe for recipe in showing(results, symptom.identity) if not space.empty_dims(recipe)]
    broken = {recipe: broken_parts(oracle.proof, recipe) for recipe in recipes}
    if any(recipe.patterns in plain and not limits for recipe, limits in broken.items()):
        return frozenset()
    # An input that breaks one limit alone shows that this one is needed. Others count only if nothing explains them.
    needed: set[Limit] = set()
    for limits in sorted(broken.values(), key=len):
        if needed.isdisjoint(limits):
            needed.update(limits)
    # An input far past an upper limit breaks others by chance. If the node asks only for that limit, it is the one.
    if len(needed) > 1:
        for limit in needed:
            if limit == limit.ceiling and _satisfies_node(limit, symptom.node, oracle.proof):
                return frozenset([limit])
    return frozenset(needed)


def broken_parts(proof: Proof, recipe: Recipe) -> list[Limit]:
    """Return the parts of the graph's limits that an input breaks."""
    point = proof.space.point(recipe)
    broken: list[Limit] = []
    for limit in proof.broken_by(recipe):
        parts = limit.parts
        broken += parts if len(parts) == 1 else [part for part in parts if not part.condition.holds(point)]
    return broken


def _satisfies_node(limit: Limit, node: str | None, proof: Proof) -> bool:
    """Return whether this limit is all that the node asks for. An input past it may break others too, by chance."""
    guards = [guard.condition for guard in proof.analysis.guards if guard.node == node]
    try:
        demand = proof.space.free_condition(all_of(guards))
    except TooComplexError:
        return False
    return bool(guards) and is_impossible(~demand, limit.condition, proof.least)


def _empty_dims(candidate: Fault, oracle: Oracle, results: Results) -> frozenset[str]:
    """Return the dims that bring an error on when they alone are empty, or else those that its own input has empty.

    Errors that the same empty dim brings on become one finding, at whichever nodes they show.
    """
    own = oracle.space.empty_dims(candidate.failing)
    if candidate.symptom.kind not in RAISED_KINDS or not own:
        return frozenset()
    enough = set()
    for recipe in showing(results, candidate.symptom.identity):
        empty = oracle.space.empty_dims(recipe)
        if len(empty) == 1:
            enough.update(empty)
    return frozenset(enough or own)
