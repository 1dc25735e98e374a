"""The cases that a reference makes worth trying."""

import itertools

import onnx

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis, fed_ports
from hypothesis_onnx.shapes.conditions import all_of, equal
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.compare.references import Reference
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


def reference_recipes(variant: Variant, reference: Reference, space: Space, base: Recipe) -> list[Recipe]:
    """Return the cases that are worth running only because there is a reference.

    They have the sizes that a static reference takes, those at which a narrow number format gives out, and those just
    past where a source is likely to branch.
    """
    recipes = []
    fixed = _fixed_sizes(space, reference)
    if fixed:
        base = base.resized(fixed)
        recipes.append(base)
        recipes += [base.refilled({name: usual}) for name, role in space.roles.items() for usual in role.usual]

    types = variant.working.element_types | (reference.working.element_types if reference.working else set())
    sizes = {_GIVES_OUT[kind] + step for kind in types & _GIVES_OUT.keys() for step in (0, 1)}
    if reference.is_authority:
        sizes.update(_PAST_ROUND_SIZES)
    free = [label for label, dim in space.dims.items() if label not in fixed and dim.kind != "batch"]
    for size, label in itertools.product(sorted(sizes), free):
        recipes.append(base.resized({label: space.intended_sizes[label].nearest(size)}))
    # Where the exporter has cut a range short, the source takes its other branch just past the end.
    for label in free:
        declared = space.declared_range(label)
        if declared and declared.high is not None and reference.is_authority:
            recipes.append(space.resized(base, {label: declared.high + declared.spans[0].step}))
    return list(filter(space.admits, dict.fromkeys(recipes)))


def _fixed_sizes(space: Space, reference: Reference) -> dict[str, int]:
    """The sizes that our dims must have to fit the fixed axes of another file.

    A static reference can be compared only at those sizes.
    """
    if reference.working is None:
        return {}
    demands = []
    for port in fed_ports(reference.working.graph.model.graph):
        for position, size in enumerate(port.shape or ()):
            label = space.labels.get(Axis(port.name, position))
            if label and isinstance(size, int):
                demands.append(equal(space.size(label), size))
    return dict(solve(all_of(demands)) or {})
