"""Candidates that one rule explains are one finding."""

from dataclasses import dataclass

from shapefuzz.checks import UNSTEADY
from shapefuzz.core.rules import Limit
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Candidate, Results, showing


@dataclass(frozen=True)
class Group:
    # The leader comes first: the node that the other guards only clear the way for.
    candidates: list[Candidate]
    # The limits of the graph that their inputs break, or else the dims whose being empty is enough.
    limits: frozenset[Limit] = frozenset()
    empty: frozenset[str] = frozenset()

    @property
    def leader(self) -> Candidate:
        return self.candidates[0]

    def overlaps(self, other: "Group") -> bool:
        ours, theirs = self.leader.symptom, other.leader.symptom
        if (ours.kind, self.leader.warning) != (theirs.kind, other.leader.warning):
            return False
        is_one_drift = ours.is_diffuse and theirs.is_diffuse and ours.output == theirs.output
        return is_one_drift or bool(self.limits & other.limits or self.empty & other.empty)


def groups_of(candidates: list[Candidate], oracle: Oracle, results: Results) -> list[Group]:
    """Failures come first, and among them varying results, which may explain others."""
    groups: list[Group] = []
    for candidate in candidates:
        own = Group([candidate], _limits(candidate, oracle, results), _empty_dims(candidate, oracle, results))
        met = [group for group in groups if group.overlaps(own)]
        if own.empty:  # the nodes that refuse one empty dim differ from those that refuse another
            met = met[:1]
        members = [member for group in (*met, own) for member in group.candidates]
        if own.limits:
            members.sort(key=lambda member: -oracle.proof.order_of(member.symptom.node))
        limits = own.limits.union(*(group.limits for group in met))
        empty = own.empty.union(*(group.empty for group in met))
        groups = [group for group in groups if group not in met]
        groups.append(Group(members, limits, empty))
    return sorted(groups, key=lambda group: (bool(group.leader.warning), group.leader.symptom.kind != UNSTEADY))


def _limits(candidate: Candidate, oracle: Oracle, results: Results) -> frozenset[Limit]:
    """The fewest limits that explain an error. There are none if it also shows on a plain input inside the formula."""
    space, symptom = oracle.space, candidate.symptom
    if symptom.kind not in ("error", "crash") or space.empty_dims(candidate.recipe) or not oracle.bases:
        return frozenset()
    plain = [base.patterns for base in oracle.bases]
    recipes = [recipe for recipe in showing(results, symptom.identity) if not space.empty_dims(recipe)]
    broken = {recipe: oracle.proof.broken_by(recipe) for recipe in recipes}
    if any(recipe.patterns in plain and not limits for recipe, limits in broken.items()):
        return frozenset()
    needed: set[Limit] = set()
    for limits in sorted(broken.values(), key=len):
        if needed.isdisjoint(limits):
            needed.update(limits)
    return frozenset(needed)


def _empty_dims(candidate: Candidate, oracle: Oracle, results: Results) -> frozenset[str]:
    """The dims that bring an error on when they alone are empty, or else those that are empty in its own input."""
    own = oracle.space.empty_dims(candidate.recipe)
    if candidate.symptom.kind not in RAISED_KINDS or not own:
        return frozenset()
    seen = map(oracle.space.empty_dims, showing(results, candidate.symptom.identity))
    return frozenset(empty[0] for empty in seen if len(empty) == 1) or frozenset(own)
