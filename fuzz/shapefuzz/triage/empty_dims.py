"""Finds which dims bring a fault on by being 0.

The search mostly tries an empty dim beside others of size 1, and kernels often treat that size in a way of their own.
So each suspected dim is also tried beside larger ones, and is blamed only if the fault goes once it alone is filled.
"""

import contextlib
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.triage.grouping import Group
from shapefuzz.triage.inquiry import Inquiry

# The other dims get the sizes nearest to these at which the graph runs.
_OTHER_SIZES = (1, 2)
# So many of the inputs that showed the fault with one empty dim are run again with that dim filled.
_MOST_CONTROLS = 3


class EmptyBlame(NamedTuple):
    """The dims that have a part in a fault on an empty input."""

    # Each of these showed the fault when it alone was empty.
    enough: tuple[str, ...]
    # Those of them that did so beside all the other sizes that were tried.
    always: tuple[str, ...]
    # The fewest dims, one of `always` among them, that were empty together on an input that was clear of the fault.
    harmless_together: tuple[str, ...]
    # No input with one of `enough` empty was clear of the fault, even where other dims were empty too.
    is_exact: bool


def blame_empty_dims(inquiry: Inquiry, group: Group, fault: Fault, budget: Budget) -> EmptyBlame:
    """Return the dims that bring a fault on by being 0. Once the budget is spent, the runs so far decide."""
    space, kind = inquiry.oracle.space, fault.symptom.kind
    suspects = {*space.empty_dims(fault.failing), *_showing_alone(inquiry, group)}
    unsteady: set[str] = set()
    innocent: set[str] = set()
    with contextlib.suppress(OutOfTime, Interrupted):
        others = [_ordinary(inquiry, fault.failing, size) for size in _OTHER_SIZES]
        for label in sorted(suspects):
            for recipe in filter(None, others):
                result = inquiry.ask(recipe.resized({label: 0}), kind, budget)
                if result.status != "skipped" and all(symptom.kind != kind for symptom in result.symptoms):
                    unsteady.add(label)
        if 0 in space.least.values():  # beside an empty cache, as on a first call, another empty dim may fail too
            for label in sorted(space.dims.keys() - suspects):
                inquiry.ask(fault.failing.resized(space.least | {label: 0}), kind, budget)
                unsteady.add(label)
        for label, recipes in _showing_alone(inquiry, group).items():
            if all(_stays_when_filled(inquiry, group, recipe, label, budget) for recipe in recipes[:_MOST_CONTROLS]):
                innocent.add(label)
        # Dims that are empty together may agree, as a graph's nodes and its edges do.
        inquiry.ask(fault.failing.resized(dict.fromkeys(space.dims, 0)), kind, budget)

    alone = _showing_alone(inquiry, group)
    enough = tuple(label for label in space.dims if label in alone and label not in innocent)
    if kind == "error" and fault.warning is None:  # where the user's range has no 0, an empty dim is only a warning
        own = space.empty_dims(fault.failing)
        enough = tuple(label for label in enough if label in own or space.dims[label].stated)
    clear = [space.empty_dims(recipe) for recipe, result in inquiry.results.items() if result.clears(kind)]
    always = tuple(label for label in enough if label not in unsteady and [label] not in clear)
    harmless = min((empty for empty in clear if not set(always).isdisjoint(empty)), key=len, default=[])
    is_exact = bool(enough) and always == enough and not harmless
    return EmptyBlame(enough, always, tuple(harmless), is_exact)


def _ordinary(inquiry: Inquiry, like: Recipe, size: int) -> Recipe | None:
    """Return the input inside the formula whose dims are all nearest to one size."""
    space = inquiry.oracle.space
    return inquiry.oracle.proof.nearest(space.resized(like, dict.fromkeys(space.dims, size)))


def _shows(inquiry: Inquiry, group: Group, recipe: Recipe) -> bool:
    """Whether an input is known to show the fault, at any node of its group."""
    result = inquiry.results.get(recipe)
    return result is not None and any(result.shows(candidate.symptom.identity) for candidate in group.candidates)


def _showing_alone(inquiry: Inquiry, group: Group) -> dict[str, list[Recipe]]:
    """Return for each dim the inputs that showed the fault with only that dim empty, and no other limit broken."""
    found: dict[str, list[Recipe]] = {}
    for recipe in inquiry.results:
        empty = inquiry.oracle.space.empty_dims(recipe)
        fails_anyway = inquiry.oracle.proof.fails_beside_empty_dims(recipe)
        if len(empty) == 1 and not fails_anyway and _shows(inquiry, group, recipe):
            found.setdefault(empty[0], []).append(recipe)
    return found


def _stays_when_filled(inquiry: Inquiry, group: Group, recipe: Recipe, label: str, budget: Budget) -> bool:
    """Whether the fault still shows once the empty dim alone has an ordinary size, so that another dim is to blame."""
    oracle = inquiry.oracle
    others = [name for name in recipe.sizes if name != label]
    filled = oracle.proof.nearest(recipe, keep=others) or oracle.space.resized(recipe, {label: 1})
    if oracle.space.empty_dims(filled):  # the user allows no other size
        return False
    inquiry.ask(filled, group.leader.symptom.kind, budget)
    return _shows(inquiry, group, filled)
