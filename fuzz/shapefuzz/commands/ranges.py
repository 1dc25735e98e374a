"""How a saved input stands to the ranges that the user states today."""

import numpy as np

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, Space, axis_size, measure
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
        is_stated = label in space.ties and space.ties[label].stated and set(formulas.variables(root)) <= set(sizes)
        if is_stated and size != formulas.evaluate(root, sizes):
            return f"{label} {size} is not {formulas.show(root)}"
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
    return bool(space.empty_dims(now)) and space.oddity(now) is None
