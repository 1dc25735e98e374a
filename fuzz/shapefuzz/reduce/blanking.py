"""Passes that replace the user's numbers by made-up ones, so that a case can be shared."""

import dataclasses
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.model.weights import byte_size
from shapefuzz.model import surgery
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import BYTES_PER_NODE, MOST_HELD_BYTES, Reproducer, learnt_attributes, sparse_values

# Makes an array of a shape and a type.
Filler = Callable[[tuple[int, ...], np.dtype[Any]], Array]
_FIRST_OPSET_WITH_CONSTANT_OF_SHAPE = 9


def _noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return small random numbers: 0 or 1 for integers and booleans. The shape is the seed, so they repeat."""
    random = np.random.default_rng(shape)
    is_whole = dtype.kind in "biu"
    return np.asarray(random.integers(0, 2, shape) if is_whole else random.normal(size=shape).round(1), dtype)


# The plainest comes first.
_FILLERS: tuple[Filler, ...] = (np.zeros, np.ones, _noise)


def blank_weights(reduction: Reduction) -> None:
    """Replace the learnt weights by zeros, ones or noise, wherever the fault survives it. A large model is skipped."""
    if reduction.best.size <= MOST_HELD_BYTES:
        _blank(reduction, lambda reproducer: list(reproducer.original_weights), _with_blank_weights)


def blank_inputs(reduction: Reduction) -> None:
    """Replace inputs that come from the user's data or weights by zeros, ones or noise, where the fault survives."""
    _blank(reduction, _private_numbers, _with_blank_inputs)


def _blank(
    reduction: Reduction,
    still_private: Callable[[Reproducer], list[str]],
    edit: Callable[[Filler, Reproducer, Sequence[str]], Reproducer],
) -> None:
    """Give made-up values to as many of the tensors that `still_private` names as the fault allows.

    Each filler is first tried for all of them at once. If none will do they are mixed, starting with noise, which is
    the likeliest to keep the fault.
    """
    names = still_private(reduction.best)
    if not names:
        return
    for filler in _FILLERS:
        if reduction.accept(edit(filler, reduction.best, names)):
            return
    for filler in reversed(_FILLERS):
        reduction.accept_most((edit, filler), still_private(reduction.best), partial(edit, filler))


def _with_blank_weights(filler: Filler, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    """Return a copy in which these weights, or attributes that hold weights, have the filler's values."""
    model = deepcopy(reproducer.model)
    graph = Graph(model)
    attributes, tensors = learnt_attributes(graph), graph.tensors | sparse_values(graph)
    for name in names:
        attribute = attributes.get(name)
        if attribute and attribute.floats:
            attribute.floats[:] = filler((len(attribute.floats),), np.dtype(np.float32)).tolist()
            continue
        tensor = attribute.t if attribute else tensors[name]
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        surgery.store(tensor, filler(tuple(tensor.dims), dtype))
    return dataclasses.replace(reproducer, model=model, blanked=reproducer.blanked.union(names))


def _private_numbers(reproducer: Reproducer) -> list[str]:
    """The private inputs that are tensors of numbers."""

    def holds_numbers(name: str) -> bool:
        return all(isinstance(feed[name], np.ndarray) and feed[name].dtype != object for feed in reproducer.feeds)

    return sorted(filter(holds_numbers, reproducer.private_inputs))


def _with_blank_inputs(filler: Filler, reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    """Return a reproducer in which these inputs have the filler's values, and so no longer count as private."""

    def blanked(feed: Feed) -> Feed:
        return feed | {name: filler(feed[name].shape, feed[name].dtype) for name in names}

    still_private = reproducer.private_inputs.difference(names)
    return dataclasses.replace(reproducer.with_feeds(blanked), private_inputs=still_private)


def generate_large_weights(reduction: Reduction) -> None:
    """Replace each large weight by a node that makes zeros of its shape, where the fault survives it."""
    model = reduction.best.model
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset >= _FIRST_OPSET_WITH_CONSTANT_OF_SHAPE:
        large = [tensor.name for tensor in model.graph.initializer if byte_size(tensor) > 2 * BYTES_PER_NODE]
        reduction.accept_most("generate", large, _with_generated_weights)


def _with_generated_weights(reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    """Return a copy in which a ConstantOfShape of zeros stands for each of these initializers."""
    model = deepcopy(reproducer.model)
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.name not in names:
            continue
        name, shape = tensor.name, f"{tensor.name}/shape"
        zero = numpy_helper.from_array(np.zeros(1, helper.tensor_dtype_to_np_dtype(tensor.data_type)))
        graph.node.insert(0, helper.make_node("ConstantOfShape", [shape], [name], f"{name}/blank", value=zero))
        tensor.CopyFrom(numpy_helper.from_array(np.array(tensor.dims, np.int64), shape))
    surgery.refill(graph.input, [value for value in graph.input if value.name not in names])
    return reproducer.with_model(model)
