"""Measures limits in which the values have a say, so that no formula of the sizes can state them."""

import statistics
from collections.abc import Callable

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes.conditions import Condition, all_of, at_least, equal
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault, IdLimit, RoughLimit
from shapefuzz.core.rules import Rule
from shapefuzz.core.warning_reasons import Because
from shapefuzz.search.boundaries import refilled
from shapefuzz.search.runlog import showing
from shapefuzz.triage.inquiry import Inquiry

_SEEDS = 5
# A limit is "about" some size only if each seed's own lies within this factor of it.
_WIDEST_SPREAD = 1.3
# Under this size, the spread between seeds is too coarse to tell a limit from chance.
_SMALLEST_ROUGH_LIMIT = 8
# No model puts more ids than this in the place of one picture or recording.
_MOST_IDS_PER_ITEM = 4096
# A limit on the ids is confirmed at these numbers of items.
_ITEM_COUNTS = (2, 3)
# The steps by which pools and strides mostly shrink a side, and how many failing sizes must speak for one.
_STEPS = (2, 4, 8, 16, 32)
_SIZES_FOR_A_STEP = 8


def find_rough_limit(inquiry: Inquiry, fault: Fault, budget: Budget) -> RoughLimit | None:
    """Look for a dim past which plain values always fail, though the size moves a little from one draw to the next.

    A speech model that stretches each sound by a predicted duration has one. Raises OutOfTime.
    """
    base = inquiry.oracle.base_for(fault.failing)
    if base is None:
        return None
    plain = base.resized(fault.failing.sizes)
    for label, size in plain.sizes.items():
        if size < _SMALLEST_ROUGH_LIMIT:
            continue
        limits = []
        for seed in range(_SEEDS):
            limit = _last_clear_size(inquiry, fault, plain.reseeded(seed), label, budget)
            if limit is None:
                break
            limits.append(limit)
        if len(limits) == _SEEDS:
            usual = statistics.median_low(limits)
            if usual / _WIDEST_SPREAD <= min(limits) and max(limits) <= usual * _WIDEST_SPREAD:
                return RoughLimit(label, usual)
    return None


def _last_clear_size(inquiry: Inquiry, fault: Fault, recipe: Recipe, label: str, budget: Budget) -> int | None:
    """Return where the fault starts, if sizes well under the recipe's are clear of it and those well over show it."""
    symptom, size = fault.symptom, recipe.sizes[label]

    def is_clear(size: int) -> bool:
        return inquiry.ask(recipe.resized({label: size}), symptom.kind, budget).clears(symptom.kind)

    def shows(size: int) -> bool:
        return bool(inquiry.ask(recipe.resized({label: size}), symptom.kind, budget).shows(symptom.identity))

    if is_clear(size // 4) and is_clear(size // 2) and shows(2 * size) and shows(3 * size + 1):
        return _last_true(is_clear, size // 2, 2 * size)
    return None


def find_escapes(inquiry: Inquiry, fault: Fault, rule: Rule, budget: Budget) -> tuple[Recipe, ...]:
    """Return the ordinary inputs that keep to an observed rule and still show the fault, since their values differ.

    The rule was fitted with one kind of values. So each of the others is run just inside it, along each of its dims.
    Raises OutOfTime.
    """
    oracle, space, failing = inquiry.oracle, inquiry.oracle.space, fault.failing
    dims = sorted(rule.condition.variables & space.dims.keys())
    for moved in dims:
        edge = oracle.proof.nearest(failing, rule.condition, keep=[dim for dim in dims if dim != moved])
        if edge is None:
            continue
        for recipe in refilled(space, edge, each_alone=False):
            if not space.unusual_input(recipe):
                inquiry.ask(recipe, fault.symptom.kind, budget)
    kept = [recipe for recipe in ordinary_failures(inquiry, fault) if rule.condition.holds(space.point(recipe))]
    return tuple(recipe for recipe in kept if oracle.proof.runs.holds(space.point(recipe)))


def find_sparing_step(inquiry: Inquiry, fault: Fault, budget: Budget) -> Condition | None:
    """For a fault that needs some values, return the multiples at which a picture's sides seem to spare it.

    Unpooling to a size that has lost its remainder fails only if a maximum lies in the last row. Every failing input
    must have a side that is no multiple, and must pass once its sides are rounded up. Raises OutOfTime.
    """
    space, proof, symptom = inquiry.oracle.space, inquiry.oracle.proof, fault.symptom
    failures = sorted(ordinary_failures(inquiry, fault), key=space.elements)
    by_sides = {tuple(recipe.sizes[side] for side in space.sides): recipe for recipe in failures}
    if len(by_sides) < _SIZES_FOR_A_STEP:
        return None
    for step in _STEPS:
        multiples = all_of(equal(variable(side) % step, 0) for side in space.sides)
        if any(multiples.holds(recipe.sizes) for recipe in failures):
            continue
        controls = []
        for recipe in list(by_sides.values())[:_SIZES_FOR_A_STEP]:
            larger = all_of(at_least(variable(side), recipe.sizes[side]) for side in space.sides)
            controls.append(proof.nearest(recipe, multiples & larger))
        if all(each and inquiry.ask(each, symptom.kind, budget).clears(symptom.kind) for each in controls):
            return multiples
    return None


def ordinary_failures(inquiry: Inquiry, fault: Fault) -> list[Recipe]:
    """Return the inputs that have shown a fault, but for those with an empty dim or degenerate values."""
    recipes = showing(inquiry.results, fault.symptom.identity)
    return [recipe for recipe in recipes if not inquiry.oracle.space.unusual_input(recipe)]


def find_id_limit(inquiry: Inquiry, fault: Fault, budget: Budget) -> IdLimit | None:
    """For placeholder ids that another input fills, return how many each of its items takes.

    A text may hold 576 picture tokens for each picture, say. The number is bisected with one item, and confirmed with
    several. Raises OutOfTime.
    """
    space, base = inquiry.oracle.space, inquiry.oracle.base_for(fault.failing)
    if base is None or fault.warning is None or fault.warning.because is not Because.COUNTED_ID:
        return None
    # The input that holds the ids, and the dim that counts the items.
    name, items = map(str, fault.warning.facts[:2])
    rank = len(space.ports[name].shape or ())
    length = space.labels.get(Axis(name, rank - 1))
    if length not in space.dims:
        return None
    one_row = base.resized(space.least)
    if space.shapes(one_row)[name] != (1,) * rank:
        return None
    # The placeholder is the special id that the failing input holds.
    held = space.feed(fault.failing, [name])[name]
    placeholder = next(
        (placeholder for placeholder in space.roles[name].landmarks if (held == placeholder).any()), None
    )
    filled = one_row.refilled({name: f"fill={placeholder}"})

    def runs(ids: int, item_count: int) -> bool:
        return inquiry.ask(filled.resized({str(length): ids, items: item_count}), "error", budget).ran

    def fails_here(ids: int, item_count: int) -> bool:
        result = inquiry.ask(filled.resized({str(length): ids, items: item_count}), "error", budget)
        return bool(result.shows(fault.symptom.identity))

    if placeholder is None or not runs(1, 1):
        return None
    too_many = 2
    while too_many < _MOST_IDS_PER_ITEM and runs(too_many, 1):
        too_many *= 2
    per_item = _last_true(lambda ids: runs(ids, 1), too_many // 2, too_many)
    if all(runs(per_item * count, count) and fails_here(per_item * count + 1, count) for count in _ITEM_COUNTS):
        return IdLimit(name, int(placeholder), items, per_item, is_exact=fails_here(1, max(_ITEM_COUNTS)))
    return None


def _last_true(test: Callable[[int], bool], low: int, high: int) -> int:
    """Return the last number that passes a test, by bisection between one that does and one that does not."""
    while high - low > 1:
        middle = (low + high) // 2
        if test(middle):
            low = middle
        else:
            high = middle
    return low
