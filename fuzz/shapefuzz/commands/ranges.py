"""How a saved input stands to the ranges that the user states today."""

import numpy as np

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space, axis_size, measure
from hypothesis_onnx.inputs.ties import contradicted
from hypothesis_onnx.shapes.sizes import text
from shapefuzz.core.settings import Settings


def outside_ranges(space: Space, settings: Settings, feed: Feed) -> str | None:
    """What puts a feed outside them, if anything does."""
    return outside_sizes(space, settings.min_dim, feed) or _outside_values(space, settings, feed)


def outside_sizes(space: Space, min_dim: int, feed: Feed) -> str | None:
    sizes = measure(space.labels, feed)
    for axis, label in space.labels.items():
        if (size := axis_size(axis, feed)) is None:
            continue
        root = space.formula(label)
        dim = space.dims[root] if isinstance(root, str) else None
        for allowed in (space.limits.get(label), dim.sizes if dim and (dim.stated or size < min_dim) else None):
            if allowed and size not in allowed:
                return f"{label} {size} is outside {allowed}"
        tie = space.ties.get(label)
        if tie and tie.basis is Basis.STATED and label in contradicted(space, sizes):
            return f"{label} {size} is not {text(tie.size)}"
    given = {flag: np.ravel(feed[name]) for flag, name in space.flags.items() if feed.get(name) is not None}
    values = sizes | {flag: int(value[0]) for flag, value in given.items() if value.size}
    for demand in (constraint.condition for constraint in space.constraints if constraint.basis is Basis.STATED):
        if demand.variables <= values.keys() and not demand.holds(values):
            return f"its sizes break {demand.text()}"
    return None


def _outside_values(space: Space, settings: Settings, feed: Feed) -> str | None:
    for name, spec in settings.values.items():
        role, value = space.roles[name], feed.get(name)
        for array in value if isinstance(value, list) else [] if value is None else [value]:
            if role.kind == "choice":
                inside = np.isin(array, np.array(role.landmarks, array.dtype))
            else:
                low, high = np.array([role.low, role.high]).astype(array.dtype)
                inside = (low <= array) & (array <= high)
            if not inside.all():
                return f"{name!r} holds values outside {spec}"
    return None


def is_empty_by_choice(space: Space, recipe: Recipe, feed: Feed) -> bool:
    """Whether an empty dim is all that is odd about a feed, and the user's own range for it includes 0."""
    now = space.recipe(measure(space.labels, feed), recipe.patterns)
    return bool(space.empty_dims(now)) and space.unusual_input(now) is None
