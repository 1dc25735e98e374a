"""Makes the value of one input from a recipe: a tensor, a sequence, a map or nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from hypothesis_onnx.inputs.arrays import fit, make_array
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import ONWARD, Role, split
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.model.signature import ITEMS, Axis, Port
from hypothesis_onnx.shapes.sizes import evaluate

if TYPE_CHECKING:
    from hypothesis_onnx.inputs.space import Space


def make_value(space: Space, port: Port, recipe: Recipe, shape: tuple[int, ...], sizes: Mapping[str, int]) -> Any:
    """Return what a recipe feeds one input: an array, a list of arrays, a dict, or None if the input is left out.

    `sizes` has the size of every dim, free or tied.
    """
    pattern = recipe.patterns[port.name]
    if pattern == ONWARD and space.generation:  # the positions of the new tokens, counted on from the cache
        positions = np.arange(shape[-1]) + sizes[space.generation.past]
        return np.broadcast_to(positions, shape).astype(port.dtype, order="C")
    name, argument = split(pattern)
    if name == "absent":
        return None

    role = space.roles[port.name]
    high = _highest_value(role, sizes)
    items = sizes[space.labels[Axis(port.name, ITEMS)]] if port.container == "sequence" else 1
    if name == "sample":
        return _fit_sample(space.samples[int(argument)][port.name], shape, items, role, high)

    # Each input has numbers of its own, which stay the same when another input's pattern changes.
    random = np.random.default_rng((recipe.seed, space.places[port.name]))
    if port.container == "map":
        usual_keys = ("a", "b") if port.key_type == onnx.TensorProto.STRING else (0, 1)
        keys = role.landmarks or usual_keys
        values = make_array(port, role, pattern, (len(keys),), random, high)
        return dict(zip(keys, values.tolist(), strict=True))
    batch_axis = space.batch_axes.get(port.name, 0)
    arrays = [make_array(port, role, pattern, shape, random, high, batch_axis) for _ in range(items)]
    return arrays if port.container == "sequence" else arrays[0]


def _highest_value(role: Role, sizes: Mapping[str, int]) -> float:
    """Return the greatest value that an input may hold at these sizes, as a length is limited by its dim."""
    if not role.dim:
        return role.high
    end_of_dim = sizes[role.dim] + evaluate(role.dim_offset, sizes)
    highest: float = max(0, min(role.high, end_of_dim))
    return highest


def _fit_sample(sample: Any, shape: tuple[int, ...], items: int, role: Role, high: float) -> Any:
    """Crop or tile the user's own value to the shape of a case."""
    if isinstance(sample, dict):
        return sample
    if isinstance(sample, list):
        if not sample or (len(sample), sample[0].shape) == (items, shape):
            return sample
        return [fit(sample[index % len(sample)], shape) for index in range(items)]

    array = fit(sample, shape)
    has_special_ids = role.kind == "index" and bool(role.landmarks)
    if has_special_ids and array.size and sample.ndim and sample.shape[-1] > 1:
        array = _fit_keeping_last_id(sample, shape)
    if role.dim and array.size and array.dtype.kind in "iu" and array.max() > high:
        return np.asarray(np.minimum(array, int(high)), array.dtype)  # a length follows its cropped dim
    return array


def _fit_keeping_last_id(sample: Array, shape: tuple[int, ...]) -> Array:
    """Fit rows of ids so that each keeps its last one, which may end the text, and has it only once."""
    body = fit(sample[..., :-1], shape)[..., :-1]
    last = fit(sample[..., -1:], (*shape[:-1], 1))
    return np.concatenate([body, last], -1)
