"""A layout lists the factors of each axis of a tensor, outermost first.

The shape `[4 * batch, 64]` does not say whether its first axis is batch x heads or heads x batch. The layouts
`((batch, 4), (64,))` and `((4, batch), (64,))` do. An axis of size 1 has no factors.
"""

from hypothesis_onnx.axes import Place
from hypothesis_onnx.shapes.sizes import Size, product
from hypothesis_onnx.shapes.tensors import Shape
from shapefuzz.repair.traced import TracedSizes

Factors = tuple[Size, ...]
Layout = tuple[Factors, ...]


def batch_place(layout: Layout, traced: TracedSizes) -> Place | None:
    """Return the axis that holds the batch, with the products of the factors before and after it there, or None."""
    if traced.batch is None:
        return None
    for axis, factors in enumerate(layout):
        if traced.batch_size in factors:
            index = factors.index(traced.batch_size)
            return Place(axis, product(factors[:index]), product(factors[index + 1 :]))
    return None


def shape_of(layout: Layout) -> Shape:
    return tuple(product(factors) for factors in layout)


def all_factors(layout: Layout) -> list[Size]:
    """Return the factors of all axes, in row-major order."""
    return [factor for factors in layout for factor in factors]


def with_factors(layout: Layout, axis: int, factors: Factors) -> Layout:
    return (*layout[:axis], factors, *layout[axis + 1 :])


def without_batch(layout: Layout, traced: TracedSizes) -> Layout:
    axes = []
    for factors in layout:
        axes.append(tuple(factor for factor in factors if not traced.has_batch(factor)))
    return tuple(axes)


def with_batch(layout: Layout, axis: int, traced: TracedSizes, is_innermost: bool = False) -> Layout:
    """Add the batch to an axis, as its first factor or as its last."""
    if is_innermost:
        return with_factors(layout, axis, (*layout[axis], traced.batch_size))
    return with_factors(layout, axis, (traced.batch_size, *layout[axis]))
