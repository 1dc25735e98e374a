"""Which axes can be padded, and which mask or length then hides the padding.

A total mask covers a cache and the new tokens together.
"""

from collections.abc import Iterable

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.roles import Role
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.ops import has_trait, nodes_with
from hypothesis_onnx.semantics import names, sequences
from hypothesis_onnx.semantics.values import PaddedAxis
from hypothesis_onnx.shapes.sizes import Size

_MOST_PAD_IDS = 4
# What an additive mask hides with; float16 holds it too.
_VERY_NEGATIVE = -10000
# A fixed axis shorter than this is rather a few fields than a text.
_SHORTEST_FIXED_TEXT = 4


def find_padded_axes(graph: Graph, space: Space) -> list[PaddedAxis]:
    """Return each axis along which the inputs can be padded, with the masks or lengths that hide the padding."""
    totals, caches = sequences.total_masks(space), sequences.cache_axes(space)
    dims = sequences.sequence_dims(space)
    # The mask of a cache goes with the tokens that have no mask of their own.
    unmasked = [dim for dim in dims if not _padding_masks(space, sequences.along(space, dim))]
    new_tokens = unmasked[0] if caches and unmasked else None
    axes = [_padding_along_dim(graph, space, dim, totals=totals if dim == new_tokens else []) for dim in dims]
    if caches and totals and "If" not in graph.ops:  # a merged decoder may not read its cache at all
        axes.append(_padding_in_cache(space, caches, totals))
    if not caches:
        axes += _padding_of_fixed_length(graph, space)
    return [axis for axis in axes if axis.can_be_padded]


def _padding_masks(space: Space, inputs: Iterable[str]) -> list[str]:
    """The masks among these inputs that hide padding: those stated, those named for it, or else the only one."""
    masks = [name for name in inputs if sequences.is_mask(space, name)]
    if stated := [name for name in masks if sequences.is_stated_mask(space, name)]:
        return stated
    likely = [name for name in masks if not names.suggests_another_purpose(name)]
    if named := [name for name in likely if names.suggests_padding_mask(name)]:
        return named
    others = [name for name in likely or masks if _has_one_value_per_position(space.ports[name])]
    return others if len(others) == 1 else []


def _has_one_value_per_position(port: Port) -> bool:
    """Return whether a shape has no more axes than [batch, length], apart from those of size 1.

    A padding mask has such a shape, and a mask over pairs of positions does not.
    """
    return sum(size != 1 for size in port.shape or ()) <= 2


def _unread_masks(graph: Graph, space: Space, inputs: Iterable[str]) -> list[str]:
    """Return the first of these inputs that could be a mask though no node reads it, as a list of one or none.

    An integer input that nothing reads may be a mask that the export lost, which is the very fault.
    """
    unread = [name for name in inputs if not graph.consumers.get(name) and space.roles[name].kind == "unknown"]
    return [name for name in unread if _has_one_value_per_position(space.ports[name])][:1]


def _is_guess(space: Space, mask: str, is_text: bool) -> bool:
    """Return whether it is only a guess that this mask hides padding.

    Beside token ids, a mask hides padding unless it is named for something else. Beside a picture it may not.
    """
    if sequences.is_stated_mask(space, mask):
        return False
    if names.suggests_another_purpose(mask):
        return True
    return not (names.suggests_padding_mask(mask) or (names.suggests_mask(mask) and is_text))


def _marks(space: Space, masks: Iterable[str]) -> list[tuple[int, int]]:
    """Return the pairs of values that may mark a real position and a hidden one in these masks.

    Libraries disagree on what a 1 in a mask means, so each meaning is listed, the likeliest first.
    """
    ports = [space.ports[name] for name in masks]
    marks = [(1, 0), (0, 1)]  # real, hidden
    if any(sequences.hides_with_one(space, port.name) for port in ports):
        marks.reverse()
    if all(names.is_attention_mask(port.name) and "int" in port.type_name for port in ports):
        return marks[:1]  # this convention leaves no doubt
    if all(port.is_float for port in ports):
        marks.append((0, _VERY_NEGATIVE))
    return marks


def _pad_ids(space: Space, tokens: list[str]) -> list[int]:
    """Return the ids that may stand for padding: a few that the graph compares the tokens with, and 0."""
    roles = [space.roles[name] for name in tokens if space.roles[name].takes_numbers]
    special = [int(mark) for role in roles for mark in role.landmarks if role.allows(float(mark))]
    return list(dict.fromkeys([*special[:_MOST_PAD_IDS], 0]))


def _padding_along_dim(graph: Graph, space: Space, dim: str, totals: list[str]) -> PaddedAxis:
    """Describe how to pad along one dim: which inputs grow, and which masks or lengths hide what was added.

    `totals` are the total masks, if this is the dim of the new tokens. The result may have no mask and no length, and
    then cannot be padded.
    """
    axes = sequences.along(space, dim)
    # The inputs whose values this dim limits, such as lengths and indices into it.
    bounded = {name: role for name, role in space.roles.items() if role.dim and space.formula(role.dim) == dim}
    lengths = [name for name, role in bounded.items() if role.kind == "length" and role.dim_offset == 0]
    masks = _padding_masks(space, [*axes, *totals])
    if not masks and not lengths:
        masks = _unread_masks(graph, space, axes)
    tokens = [name for name in sequences.token_inputs(space, dim) if name not in masks]
    positions = {name: axis for name, axis in axes.items() if sequences.is_position(space, name)}

    has_ids = any(role.kind == "index" for role in space.roles.values())
    is_encoded_text = (has_ids or any(map(names.suggests_embeddings, axes))) and not nodes_with(graph, "convolves")
    is_text = bool(tokens or (masks and is_encoded_text))
    if masks:
        guesses = [name for name in masks if _is_guess(space, name, is_text)]
    else:
        guesses = [name for name in lengths if _has_another_use(graph, name, space.roles[name])]
    return PaddedAxis(
        padded={name: axis for name, axis in axes.items() if name not in masks and name not in positions},
        masks={name: axes.get(name, -1) for name in masks},
        lengths=lengths,
        positions=positions,
        pointers=[name for name, role in bounded.items() if role.kind in ("index", "count")],
        caches=sequences.cache_axes(space) if totals or tokens else {},
        marks=_marks(space, masks),
        pad_ids=_pad_ids(space, tokens),
        is_text=is_text,
        guessed_mask=guesses[0] if guesses else None,
    )


def _padding_in_cache(space: Space, caches: dict[str, int], totals: list[str]) -> PaddedAxis:
    """Describe how to pad a decoder's cache, where a total mask hides what was added."""
    masks = _padding_masks(space, totals)
    guesses = [name for name in masks if _is_guess(space, name, is_text=True)]
    return PaddedAxis(
        padded=caches,
        masks=dict.fromkeys(masks, -1),
        caches=caches,
        marks=_marks(space, masks),
        guessed_mask=guesses[0] if guesses else None,
        counts_from_cache=not any(sequences.is_position(space, name) for name in space.roles),
    )


def _padding_of_fixed_length(graph: Graph, space: Space) -> list[PaddedAxis]:
    """Describe the padding of texts whose length is fixed, such as ids and a mask of [batch, 128].

    There is one entry for each such shape among the inputs. One that lacks ids or a mask cannot be padded.
    """
    alike: dict[tuple[Size, ...], list[str]] = {}
    for port in sequences.plain_tensors(space):
        shape = _sizes(space, port)
        if 1 <= len(shape) <= 2 and isinstance(shape[-1], int) and shape[-1] >= _SHORTEST_FIXED_TEXT:
            alike.setdefault(shape, []).append(port.name)
    axes = []
    for inputs in alike.values():
        masks = _padding_masks(space, inputs) or _unread_masks(graph, space, inputs)
        tokens = [name for name in inputs if space.roles[name].kind == "index" and sequences.holds_tokens(space, name)]
        pad_ids = _pad_ids(space, tokens)
        # A graph that looks for certain ids may rely on finding one of them wherever the mask hides.
        looks_for_ids = any(space.roles[name].landmarks for name in tokens)
        guesses = [name for name in masks if looks_for_ids or _is_guess(space, name, is_text=True)]
        axes.append(
            PaddedAxis(
                padded=dict.fromkeys(tokens, -1),
                masks=dict.fromkeys(masks, -1),
                marks=_marks(space, masks),
                pad_ids=pad_ids,
                guessed_mask=guesses[0] if guesses else None,
                is_fixed=True,
            )
        )
    return axes


def _sizes(space: Space, port: Port) -> tuple[Size, ...]:
    """Return an input's shape, with each dynamic axis in terms of the free dims."""
    return tuple(
        size if isinstance(size, int) else space.size(space.labels[Axis(port.name, position)])
        for position, size in enumerate(port.shape or ())
    )


def _has_another_use(graph: Graph, name: str, length: Role) -> bool:
    """Whether an input that is only named like a length may be a feature, or set a size.

    A length that hides padding is compared with positions, or divides a sum.
    """
    if length.basis is not Basis.NAMED:
        return False
    if all(has_trait(graph.nodes[user], "divides") for user in length.users):
        return False
    reached = graph.descendants([name], by_value=True)
    return all(reached.isdisjoint(node.input) for node in nodes_with(graph, "orders"))
