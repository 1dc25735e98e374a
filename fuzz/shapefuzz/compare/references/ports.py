"""Pairs a model's inputs and outputs with another target's, which may have renamed them and moved their channels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.ops import has_any_trait, has_trait

# For each axis of the other side, which of ours it is.
Order = tuple[int, ...]
# Grey, colour, and colour with transparency.
_CHANNEL_COUNTS = (1, 3, 4)
# Converters move the channels of signals, pictures and videos.
_RANKS_WITH_CHANNELS = (3, 4, 5)


@dataclass(frozen=True)
class Counterpart:
    """What the other target has for one input or output."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: str
    keeps_name: bool
    # The orders of our axes that give its shape: as they are, with the channels last, or both where sizes coincide.
    orders: tuple[Order, ...]

    @property
    def is_reordered(self) -> bool:
        return len(self.orders) == 1 and self.orders[0] != tuple(sorted(self.orders[0]))


class Counterparts(NamedTuple):
    """By our names. An input or output that the other side lacks is left out."""

    inputs: dict[str, Counterpart]
    outputs: dict[str, Counterpart]
    # How many inputs the other side has.
    input_count: int


def channels_last(rank: int) -> Order:
    """Return the order that moves axis 1 to the end: (0, 2, 3, 1) for a picture."""
    return (0, *range(2, rank), 1)


def _spelling(name: str) -> str:
    """Return a name with its punctuation made uniform. Converters respell it, as in input_1__0 for input_1:0."""
    return re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")


def pair_ports(ports: Sequence[Port], theirs: Sequence[Mapping[str, Any]], converted: bool) -> dict[str, Counterpart]:
    """Return the other side's counterpart for each of our inputs, or for each of our outputs.

    They are paired by name. What is left is paired by shape, and then by order. `converted` says that a converter may
    have respelt names and moved channels.
    """
    spell = _spelling if converted else str
    by_name = {spell(name): other for other in theirs for name in other["names"]}
    claimed = [by_name[spell(port.name)] for port in ports if spell(port.name) in by_name]
    unclaimed = [other for other in theirs if other not in claimed]
    paired = {}
    for port in ports:
        namesake = by_name.get(spell(port.name))
        fitting = [other for other in unclaimed if _orders(port, other["shape"], converted)]
        other = namesake or next(iter(fitting or unclaimed), None)
        if other is None:
            continue
        unclaimed = [left for left in unclaimed if left is not other]
        shape = None if other["shape"] is None else tuple(other["shape"])
        name = port.name if port.name in other["names"] else next(iter(other["names"]), "")
        orders = _orders(port, shape, converted)
        paired[port.name] = Counterpart(name, shape, other["dtype"], keeps_name=bool(namesake), orders=orders)
    return paired


def _orders(port: Port, shape: Sequence[int | None] | None, converted: bool) -> tuple[Order, ...]:
    """The orders of our axes that fit their shape best. There is none if every order has a fixed size wrong.

    A converter may have moved the channels last. Our arrays must then be transposed in such an order to match.
    """
    ours = port.shape
    if ours is None or shape is None:
        return ((),)  # a rank is unknown, so there is one order, which moves nothing
    if len(ours) != len(shape):
        return ()
    orders = [tuple(range(len(ours)))]
    if converted and len(ours) in _RANKS_WITH_CHANNELS:
        orders.insert(0, channels_last(len(ours)))
    # For each possible order: at how many axes one side is fixed and the other dynamic.
    misfits = {}
    for order in orders:
        pairs = [(ours[axis], size) for axis, size in zip(order, shape, strict=True)]
        if all(size in (None, mine) for mine, size in pairs if isinstance(mine, int)):
            misfits[order] = sum(isinstance(mine, int) != (size is not None) for mine, size in pairs)
    return tuple(order for order, count in misfits.items() if count == min(misfits.values()))


def is_channels_last(port: Port, graph: Graph) -> bool:
    """Whether an input has its channels on its last axis.

    That is judged by what the graph first does with it, or failing that by where a few channels stand in its shape.
    """
    shape = port.shape or ()
    pending, seen = [port.name], set()
    while pending:
        for node, position in graph.consumers.get(pending.pop(), ()):
            order = attribute(node, "perm", [])
            if node.op_type == "Transpose" and len(order) > 2:
                if order[1] == len(shape) - 1 and len(shape) > 3:  # it brings the last axis to where a Conv wants it
                    return True
            elif has_trait(node, "channels first") and position == 0:
                return False
            elif has_any_trait(node, "broadcasts", "adapts") and node.name not in seen:  # these move no axis
                seen.add(node.name)
                pending.append(node.output[0])
    return len(shape) == 4 and shape[3] in _CHANNEL_COUNTS and shape[1] not in _CHANNEL_COUNTS
