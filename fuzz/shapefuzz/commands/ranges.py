"""How the user's ranges stand to a saved input, and to the ranges that the exporter declared."""

import numpy as np

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Declaration, Feed, Space, axis_size, measure
from hypothesis_onnx.inputs.ties import contradicted
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.shapes.conditions import at_most
from hypothesis_onnx.shapes.sizes import evaluate, text, variables
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.core.settings import Settings
from shapefuzz.reports.declared import beyond_declared_note, declared_notes
from shapefuzz.search.accepting import written_names


def outside_ranges(space: Space, settings: Settings, feed: Feed) -> str | None:
    """Return what puts a feed outside the sizes and values that the user states, if anything does."""
    return outside_sizes(space, settings.min_dim, feed) or _outside_values(space, settings, feed)


def outside_sizes(space: Space, min_dim: int, feed: Feed) -> str | None:
    """Return in words how a feed's sizes break --dim, --where or --min-dim, or None if they do not."""
    sizes = measure(space.labels, feed)
    broken_ties = contradicted(space, sizes)
    for axis, label in space.labels.items():
        size = axis_size(axis, feed)
        if size is None:
            continue
        for allowed in _stated_ranges(space, label, is_too_small=size < min_dim):
            if size not in allowed:
                return f"{label} {size} is outside {allowed}"
        if label in broken_ties and space.ties[label].basis is Basis.STATED:
            return f"{label} {size} is not {text(space.ties[label].size)}"

    values = sizes | _flag_values(space, feed)
    for constraint in space.constraints:
        demand = constraint.condition
        if constraint.basis is Basis.STATED and demand.variables <= values.keys() and not demand.holds(values):
            return f"its sizes break {demand.text()}"
    return None


def _stated_ranges(space: Space, label: str, is_too_small: bool) -> list[SizeSet]:
    """Return the user's ranges that a dim's size must lie in.

    A dim without a stated range counts only if the size `is_too_small` for --min-dim, which its default range holds.
    """
    ranges = [space.limits[label]] if label in space.limits else []
    root = space.formula(label)
    if isinstance(root, str) and (space.dims[root].stated or is_too_small):
        ranges.append(space.dims[root].sizes)
    return ranges


def _flag_values(space: Space, feed: Feed) -> dict[str, int]:
    """Return the value that a feed gives each input which a condition may name, such as `use_cache`."""
    values = {}
    for flag, name in space.flags.items():
        if feed.get(name) is not None and np.size(feed[name]):
            values[flag] = int(np.ravel(feed[name])[0])
    return values


def _outside_values(space: Space, settings: Settings, feed: Feed) -> str | None:
    """Return in words which input of a feed breaks --values, or None."""
    for name, spec in settings.values.items():
        value = feed.get(name)
        if value is None:
            continue
        arrays = value if isinstance(value, list) else [value]
        if not all(_is_allowed(array, space.roles[name]) for array in arrays):
            return f"{name!r} holds values outside {spec}"
    return None


def _is_allowed(array: Array, role: Role) -> bool:
    """Whether every value of an array is one that the user has stated for it."""
    if role.kind == "choice":
        return bool(np.isin(array, np.array(role.landmarks, array.dtype)).all())
    if role.columns:
        return bool((array == [number for number, _ in role.columns]).all())
    low, high = np.array([role.low, role.high]).astype(array.dtype)
    return bool(((low <= array) & (array <= high)).all())


def overridden_at(space: Space, recipe: Recipe) -> list[Declaration]:
    """Return the declared ranges that a recipe lies outside, and that the user has overridden."""
    sizes = space.all_sizes(recipe)
    return [each for each in space.declarations if each.is_overridden and not each.condition.holds(sizes)]


def flags_for_severity(space: Space, recipe: Recipe) -> list[str]:
    """Return the --dim and --where flags that make a fault on this input a failure.

    The input is empty or outside a declared range, so a replay without them would only warn.
    """
    labels = set(space.empty_dims(recipe))
    conditions = []
    for declaration in overridden_at(space, recipe):
        size = space.free(declaration.size)
        if all(space.dims[label].stated for label in variables(size)):
            labels |= variables(size)
        else:
            conditions.append(at_most(size, int(evaluate(size, recipe.sizes))))
    flags = []
    for label, dim in space.dims.items():
        if label in labels and dim.stated:
            flags += ["--dim", f"{label}={dim.sizes}"]
    for condition in conditions:
        flags += ["--where", condition.text(written_names(space))]
    return flags


def notes_on_declarations(space: Space, has_reference: bool = False) -> list[str]:
    """Say which declared ranges are obeyed, and warn where the user's own reach beyond them."""
    notes = declared_notes(space)
    exceeded = [each for each in space.declarations if each.is_overridden and _can_leave(space, each)]
    if exceeded:
        notes.append(beyond_declared_note(exceeded, space, has_reference))
    return notes


def _can_leave(space: Space, declaration: Declaration) -> bool:
    """Return whether the user's ranges hold a size outside a declared one, other than 0 and 1.

    The report then warns that the test goes beyond what the exporter promised.
    """
    size = space.free(declaration.size)
    outside = space.free_condition(space.allowed & space.intended & ~declaration.condition) & ~at_most(size, 1)
    return solve(outside, least=0) is not None
