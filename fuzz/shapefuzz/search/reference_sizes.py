"""The cases that a reference makes worth trying."""

import onnx

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis
from hypothesis_onnx.shapes.conditions import all_of, equal
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.model.references import Original
from shapefuzz.model.variant import Variant

# The first whole number that each format cannot hold. Positions from 0 reach it at one size more.
_GIVES_OUT: dict[int, int] = {
    onnx.TensorProto.FLOAT16: 2049,
    onnx.TensorProto.BFLOAT16: 257,
    onnx.TensorProto.INT8: 128,
    onnx.TensorProto.UINT8: 256,
}
# A branch in Python leaves no trace in the graph, and people write it at a round size.
_PAST_ROUND_SIZES = (17, 33, 65, 129, 257, 513, 1025)


def reference_recipes(variant: Variant, space: Space, base: Recipe) -> list[Recipe]:
    """Where a static reference can be compared at all, and where number formats and a source's branches change."""
    reference = variant.executor.reference
    if variant.executor.other is None:
        return []
    if isinstance(reference, Original) and (fixed := _fixed_sizes(space, reference)):
        base = base.resized(fixed)
        recipes = [base, *(base.refilled({name: usual}) for name, role in space.roles.items() for usual in role.usual)]
    else:
        fixed, recipes = {}, []
    models = filter(None, [variant.working, reference.working if reference else None])
    ends = {_GIVES_OUT[kind] for model in models for kind in model.element_types if kind in _GIVES_OUT}
    sizes = sorted({*(size for end in ends for size in (end, end + 1)), *(_PAST_ROUND_SIZES if reference else ())})
    free = [label for label, dim in space.dims.items() if label not in fixed and dim.kind != "batch"]
    recipes += [base.resized({label: space.dims[label].sizes.nearest(size)}) for size in sizes for label in free]
    return list(filter(space.admits, dict.fromkeys(recipes)))


def _fixed_sizes(space: Space, reference: Original) -> dict[str, int]:
    fixed = [
        equal(space.size(space.labels[Axis(name, position)]), size)
        for name, port in reference.inputs.items()
        for position, size in enumerate(port.shape or ())
        if isinstance(size, int) and Axis(name, position) in space.labels
    ]
    return dict(solve(all_of(fixed)) or {})
