"""What an output's declared dim promises for one feed."""

from collections.abc import Iterable

from hypothesis_onnx.inputs.space import Feed, axis_size
from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.sizes import evaluate, variable, variables


def named_sizes(inputs: Iterable[Port], feed: Feed) -> dict[str, set[int]]:
    """The sizes that a feed gives each dim name. There may be several, since no runtime holds namesakes equal."""
    sizes: dict[str, set[int]] = {}
    for port in inputs:
        for axis, name in port.dynamic_axes():
            size = axis_size(axis, feed)
            if name and size is not None:
                sizes.setdefault(name, set()).add(size)
    return sizes


def promised_sizes(declared: Declared, sizes: dict[str, set[int]]) -> list[int]:
    """Return the sizes that an output's declared dim allows, given the `named_sizes` of a feed.

    An empty list means that it promises nothing: it is neither a number, nor an input's dim, nor a formula of those.
    """
    if declared is None:
        return []
    if isinstance(declared, int):
        return [declared]
    if declared in sizes:
        return sorted(sizes[declared])
    formula = parse_size(declared)
    names = variables(formula or 0)
    if not formula or not names or any(len(sizes.get(name, ())) != 1 for name in names):
        return []
    size = int(evaluate(formula, {name: min(sizes[name]) for name in names}))
    return [size] if size >= 0 else []


def names_in(declared: str) -> frozenset[str]:
    """The dims that a declared name speaks of: those of its formula, or else the name itself."""
    return frozenset(variables(parse_size(declared) or variable(declared)))
