"""How a model with a cache or a state is fed in pieces.

Such a model is called once for each piece of a sequence, and some outputs of one call are inputs of the next.
"""

import math

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import SHAPE_READERS, Graph
from hypothesis_onnx.model.signature import Port, port_of
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.semantics import names, sequences
from hypothesis_onnx.semantics.flow import uses_of
from hypothesis_onnx.semantics.state_pairs import LONG, KnownShapes, StatePairs
from hypothesis_onnx.semantics.values import StatefulInterface
from hypothesis_onnx.shapes import sizes

# About so many ids are picked from a table, evenly spaced.
_ORDINARY_IDS = 12


def find_state(graph: Graph, space: Space, analysis: Analysis) -> StatefulInterface | None:
    """Describe how to feed the model in pieces. Return None if it carries nothing from call to call."""
    if len(space.inputs) < 2 or len(graph.model.graph.output) < 2:  # a state comes on top of the data and the result
        return None
    shapes = KnownShapes(space, analysis)
    for dim in sequences.sequence_dims(space):
        if state := _interface_along(graph, space, shapes, dim):
            return state
    return None


def _interface_along(graph: Graph, space: Space, shapes: KnownShapes, dim: str) -> StatefulInterface | None:
    """Describe how to feed the model in pieces that are cut along this dim, such as a decoder's new tokens.

    Return None if no output is then found to come back as an input of the next call.
    """
    cut = sequences.along(space, dim)
    totals = sequences.total_masks(space)
    switches = _switches(graph, space)
    # Any other input may be a state.
    candidates = [port.name for port in sequences.plain_tensors(space) if port.name not in (*cut, *totals, *switches)]
    finder = StatePairs(graph, space, shapes, dim)
    pairings = finder.pairings(candidates, is_merged=bool(switches))
    if not pairings:
        return None
    # By the likeliest pairing, the output that is fed back into each input.
    output_of = pairings[0]

    # A cache is a state that grows from call to call, as the kind of its dim or the shape of its output shows.
    known_caches = sequences.cache_axes(space)
    caches = {name: axis for name, axis in known_caches.items() if name in output_of}
    for name, output in output_of.items():
        for axis in finder.growing_axes(name, output) or ():
            caches[name] = axis

    # An input that no output feeds may count the steps, or have to change in some way that is not known.
    unpaired = [space.ports[name] for name in candidates if name not in output_of]
    counters = [port.name for port in unpaired if _is_step_counter(port)]
    unclear = [
        port.name
        for port in unpaired
        if port.name not in counters and (port.name in known_caches or _may_change_between_calls(space, port))
    ]
    if caches:
        # A mask with `trusted` values is summed into the length so far, which a mask of the new steps cannot give.
        unclear += [name for name in cut if space.roles[name].trusted and sequences.is_mask(space, name)]

    outputs = {port.name: port for port in map(port_of, graph.model.graph.output)}
    masks = [name for name in (*cut, *totals) if sequences.is_mask(space, name)]
    appended = [name for name, axis in caches.items() if _holds_new_steps(outputs[output_of[name]], axis, shapes, dim)]
    has_tokens = bool(sequences.token_inputs(space, dim))
    stride = 1 if has_tokens else _hop(shapes, dim)
    # A decoder generates one token at a time, whatever range its prompts have.
    is_a_stream = dim in space.dims and not (has_tokens or caches)
    shortest = max(1, space.intended_sizes[dim].low) if is_a_stream else 1
    return StatefulInterface(
        cut=cut,
        pairings=pairings,
        caches=caches,
        appended=appended,
        masks={name: 0 if sequences.hides_with_one(space, name) else 1 for name in masks},
        totals=totals,
        positions=[name for name in cut if sequences.is_position(space, name)],
        counters=counters,
        switches=switches,
        ordinary_ids={name: ids for name in cut if (ids := _ordinary_ids(space.roles[name]))},
        hop=stride * math.ceil(shortest / stride),
        is_decoder=_is_decoder(graph, list(output_of.values()), has_tokens, has_cache=bool(caches)),
        unclear=unclear[0] if unclear else None,
        single_step=_declared_for_one_step(list(outputs.values()), shapes, dim) if caches else None,
    )


def _switches(graph: Graph, space: Space) -> dict[str, bool]:
    """Return the bool inputs that choose whether an If reads the cache, each with the value at which it does.

    A merged decoder has one, usually called `use_cache_branch`.
    """
    readers = [
        node.name
        for cache in sequences.cache_axes(space)
        for node, _ in graph.consumers.get(cache, ())
        if node.op_type not in SHAPE_READERS
    ]
    switches = {}
    for port in sequences.plain_tensors(space):
        if port.type_name != "bool" or port.fixed_count != 1:
            continue
        for use in uses_of(port.name, graph):
            branches = {branch for name in readers for holder, branch in graph.scope[name] if holder == use.node.name}
            if use.node.op_type == "If" and len(branches) == 1:
                switches[port.name] = "then_branch" in branches
    return switches


def _ordinary_ids(role: Role) -> list[int]:
    """Return ids from all over an input's table or stated range, without those that the graph looks for.

    The list is empty if the input has no fixed range of ids.
    """
    if role.kind not in ("index", "range") or not role.takes_numbers or role.dim or not isinstance(role.high, int):
        return []
    step = max(1, (role.high - int(role.low)) // _ORDINARY_IDS)
    return [value for value in range(int(role.low), role.high + 1, step) if value not in role.landmarks]


def _is_step_counter(port: Port) -> bool:
    """Return whether an input is one integer, or one for each row, that is named for the steps so far."""
    is_one_number = not port.is_float and (port.shape or ())[1:] in ((), (1,))
    return is_one_number and names.suggests_step_counter(port.name)


def _may_change_between_calls(space: Space, port: Port) -> bool:
    """Whether an input that is neither cut nor carried may be more than a setting or an encoder's result.

    It is then not known what to feed it with each piece, and so the steps are not checked.
    """
    dims = [sequences.free_dim(space, axis) for axis in sequences.varying_axes(space, port)]
    if None in dims:  # its size is a formula, such as past + new
        return True
    if any(dim and space.dims[dim].kind != "batch" for dim in dims):  # it runs along a sequence of its own
        return False
    if sequences.is_mask(space, port.name) or port.type_name == "bool":
        return True
    return not port.is_float and space.roles[port.name].kind not in ("index", "selector", "choice", "text")


def _holds_new_steps(output: Port, axis: int, shapes: KnownShapes, dim: str) -> bool:
    """Whether an output holds only the new steps, which the caller appends to the cache.

    If its name promises the whole cache (`present`), the answer is no, so that the missing past is reported.
    """
    declared = (output.shape or ())[axis : axis + 1]
    if names.suggests_whole_cache(f"{output.name} {declared}"):
        return False
    lengths = {shape[axis] for shape in shapes.of(output.name) if axis < len(shape)}
    if lengths <= {None}:
        return declared == (dim,)
    return lengths == {sizes.variable(dim)}


def _hop(shapes: KnownShapes, dim: str) -> int:
    """The largest stride in the graph: how many steps of the input make one step of its shortest inner sequence.

    The input is cut into pieces at multiples of it, since any other cut would split one inner step.
    """
    hop = 1
    for size in shapes.all_sizes():
        if sizes.variables(size) == {dim}:
            gain = sizes.evaluate(size, {dim: 2 * LONG}) - sizes.evaluate(size, {dim: LONG})
            if gain > 0:
                hop = max(hop, round(LONG / gain))
    return hop


def _is_decoder(graph: Graph, state_outputs: list[str], has_tokens: bool, has_cache: bool) -> bool:
    """Return whether the model is a decoder, from which pieces must give what the whole sequence gives.

    Other models with a state, such as a streaming filter, make no such promise.
    """
    if has_cache:
        return has_tokens or not nodes_with(graph, "filters signal")
    # A cache of fixed size is written into, by a Scatter or by the attention itself.
    makers = [graph.producer[output] for output in state_outputs if output in graph.producer]
    if any(has_trait(node, "attends") for node in makers):
        return True
    is_written_into = any("Scatter" in node.op_type for node in makers)
    return has_tokens and is_written_into and bool(nodes_with(graph, "attends"))


def _declared_for_one_step(outputs: list[Port], shapes: KnownShapes, dim: str) -> str | None:
    """Return the first output that is declared with a 1 where it really has the piece's length, if any is.

    The model was then exported for one token at a time, so its steps are not checked with longer pieces.
    """
    for port in outputs:
        for shape in shapes.of(port.name):
            if (1, sizes.variable(dim)) in zip(port.shape or (), shape, strict=False):
                return port.name
    return None
