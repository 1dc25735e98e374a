"""Suspects that one rule explains are one finding."""

from dataclasses import dataclass

from shapefuzz.checks import UNSTEADY
from shapefuzz.core.rules import Limit
from shapefuzz.core.verdicts import RAISED_KINDS
from shapefuzz.search.runlog import Suspect
from shapefuzz.search.searching import Search


@dataclass(frozen=True)
class Group:
    # The leader comes first: the node that the other guards only clear the way for.
    suspects: list[Suspect]
    # The limits of the graph that their inputs break, or else the dims whose being empty is enough.
    limits: frozenset[Limit] = frozenset()
    empty: frozenset[str] = frozenset()

    def overlaps(self, other: "Group") -> bool:
        ours, theirs = self.suspects[0], other.suspects[0]
        is_alike = (ours.symptom.kind, ours.caveat) == (theirs.symptom.kind, theirs.caveat)
        is_one = ours.symptom.is_diffuse and theirs.symptom.is_diffuse and ours.symptom.output == theirs.symptom.output
        return is_alike and bool(is_one or self.limits & other.limits or self.empty & other.empty)


def groups_of(search: Search, suspects: list[Suspect]) -> list[Group]:
    """Failures first, and among them varying results, which may explain others."""
    groups: list[Group] = []
    for suspect in suspects:
        own = Group([suspect], _limits(search, suspect), _empty_dims(search, suspect))
        # The nodes that refuse one empty dim differ from those that refuse another, and each has its own cause.
        met = [group for group in groups if group.overlaps(own)][: 1 if own.empty else None]
        members = [member for group in (*met, own) for member in group.suspects]
        if own.limits:
            members.sort(key=lambda member: -search.proof.order_of(member.symptom.node))
        limits, empty = own.limits.union(*(g.limits for g in met)), own.empty.union(*(g.empty for g in met))
        groups = [*(group for group in groups if group not in met), Group(members, limits, empty)]
    return sorted(
        groups, key=lambda group: (bool(group.suspects[0].caveat), group.suspects[0].symptom.kind != UNSTEADY)
    )


def _limits(search: Search, suspect: Suspect) -> frozenset[Limit]:
    """None, if it also shows on a plain input inside the formula."""
    space, proof = search.space, search.proof
    if suspect.symptom.kind not in ("error", "crash") or space.empty_dims(suspect.recipe) or not search.log.bases:
        return frozenset()
    plain = [base.patterns for base in search.log.bases]
    showing = [recipe for recipe in search.log.showing(suspect.symptom.identity) if not space.empty_dims(recipe)]
    broken = {recipe: proof.broken_by(recipe) for recipe in showing}
    if any(recipe.patterns in plain and not limits for recipe, limits in broken.items()):
        return frozenset()
    needed: set[Limit] = set()
    for limits in sorted(broken.values(), key=len):
        needed.update(limits if needed.isdisjoint(limits) else ())
    return frozenset(needed)


def _empty_dims(search: Search, suspect: Suspect) -> frozenset[str]:
    space = search.space
    if suspect.symptom.kind not in RAISED_KINDS or not (own := space.empty_dims(suspect.recipe)):
        return frozenset()
    seen = map(space.empty_dims, search.log.showing(suspect.symptom.identity))
    return frozenset(empty[0] for empty in seen if len(empty) == 1) or frozenset(own)
