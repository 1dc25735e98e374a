"""Applies the ranges that the exporter declared to the dims of a space."""

import dataclasses

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.caches import find_fused_cache
from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Declaration, Space
from hypothesis_onnx.model.configs import ContextLength
from hypothesis_onnx.model.declared_ranges import ASSUMED_LEAST, DeclaredRange, DeclaredRanges
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.shapes.conditions import TRUE, at_least
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, evaluate, variable, variables
from hypothesis_onnx.shapes.solver import solve

# A condition that rules this size out gives an upper end.
_BEYOND_ANY_RANGE = 2**40


def declare_ranges(space: Space, declared: DeclaredRanges) -> Space:
    """Add the ranges from the model's own metadata. The user's ranges and conditions must be in the space already."""
    by_label = {space.labels[axis]: found for axis, found in declared.axes.items() if axis in space.labels}
    by_label |= {name: found for name, found in declared.symbols.items() if name in space.dims}
    # A decoder's many caches are tied to each other, and have one range. Only the first is declared.
    first_label = {(space.size(label), found): label for label, found in reversed(by_label.items())}
    for label, found in by_label.items():
        if first_label[space.size(label), found] == label:
            written = SizeSet.of(found.low, found.high, found.step)
            ordinary = _ordinary_sizes(space, label, found)
            space = _with_declaration(space, Declaration(variable(label), written, ordinary))
    return space


def _ordinary_sizes(space: Space, label: str, found: DeclaredRange) -> SizeSet:
    """Return the declared sizes, and the small ones that the lower end is not meant to shut out."""
    if found.step > 1:
        return SizeSet.of(found.low, found.high, found.step)
    if found.low <= ASSUMED_LEAST and found.high is None:  # some releases write this for a dim that was given no range
        return SizeSet.of(0)
    root = space.formula(label)
    is_batch = isinstance(root, str) and space.dims[root].kind == "batch"
    if not is_batch or found.low <= 1:
        return SizeSet.of(found.low, found.high)
    # Whatever was declared, someone will send a single sample.
    if found.low == 2:
        return SizeSet.of(1, found.high)
    return SizeSet((Span(1, 1), Span(found.low, found.high)))


def declare_context(space: Space, context: ContextLength | None, graph: Graph, analysis: Analysis) -> Space:
    """Add a config's context length as the range of the cache and the new tokens together, if the model has those."""
    if context is None or not _has_vocabulary(space, context.vocabulary):
        return space
    total = _total_length(space, graph, analysis)
    if total is None:
        return space
    sizes = SizeSet.of(0, context.tokens)
    return _with_declaration(space, Declaration(total, written=sizes, ordinary=sizes, config=context.file))


def _has_vocabulary(space: Space, vocabulary: int | None) -> bool:
    """Return False if the tables that the inputs index show that the config is of some other model."""
    tables = [role.high + 1 for role in space.roles.values() if role.kind == "index" and role.basis is Basis.PROVED]
    return vocabulary is None or not tables or vocabulary in tables


def _total_length(space: Space, graph: Graph, analysis: Analysis) -> "Size | None":
    """Return the number of tokens that a decoder has seen after a call. None unless there is just one candidate.

    It is this sum of the cache and the new tokens that a config's context length limits.
    """
    fused = find_fused_cache(space, graph, analysis)
    if fused:
        return space.free(fused.total)
    caches = [label for label, dim in space.dims.items() if dim.kind == "cache"]
    if len(caches) != 1:
        return None

    # Look for past + new among the sizes of the tied dims and of the outputs.
    sizes = {tie.size for tie in space.ties.values()}
    for path in analysis.paths:
        for output in graph.model.graph.output:
            tensor = path.tensors.get(output.name)
            if tensor and tensor.shape:
                sizes.update(tensor.shape)
    past = variable(caches[0])
    new_tokens: list[Size] = [1, *(variable(label) for label, dim in space.dims.items() if dim.kind == "length")]
    try:
        totals = set(map(space.free, sizes)) & {past + new for new in new_tokens}
    except TooComplexError:
        return None
    return totals.pop() if len(totals) == 1 else None


def _with_declaration(space: Space, declaration: Declaration) -> Space:
    """Add a declaration. It is only shown, and not obeyed, where the user has stated something else."""
    if not variables(space.free(declaration.size)):  # the weights fix its size
        return space
    if _is_overridden(space, declaration):
        declaration = dataclasses.replace(declaration, is_overridden=True)
    return dataclasses.replace(space, declarations=(*space.declarations, declaration))


def _is_overridden(space: Space, declaration: Declaration) -> bool:
    """Return whether a declared range must give way: the user has stated another, or it would leave no size."""
    size = space.free(declaration.size)
    labels = variables(size)
    stated = {label: space.dims[label].sizes for label in labels if space.dims[label].stated}
    has_all_dims_stated = len(stated) == len(labels)
    is_stated_as_a_whole = any(space.size(label) == size for label in space.limits)
    if has_all_dims_stated or is_stated_as_a_whole:
        return True
    # The range of one part of a sum may reach beyond the declared end by itself.
    tops = {label: sizes.high or sizes.low for label, sizes in stated.items()}
    high = declaration.written.high
    if tops and high is not None and evaluate(size, space.least | tops) > high:
        return True
    return _has_stated_end(space, size) or _leaves_no_size(space, declaration)


def _has_stated_end(space: Space, size: Size) -> bool:
    """Return whether one of the user's conditions is about just the dims of this size, and gives it an upper end.

    The user's end then takes the place of the one that was declared.
    """
    for constraint in space.constraints:
        if constraint.basis is not Basis.STATED:
            continue
        for part in space.free_condition(constraint.condition).conjuncts:
            if part.variables == variables(size) and is_impossible(at_least(size, _BEYOND_ANY_RANGE), part, 0):
                return True
    return False


def _leaves_no_size(space: Space, declaration: Declaration) -> bool:
    """Return whether obeying it would leave nothing to test, as --min-dim or a tie can bring about."""
    if declaration.condition == TRUE:
        return False
    demand = space.free_condition(space.allowed & space.intended & declaration.condition)
    return solve(demand, least=space.least_with_flags) is None
