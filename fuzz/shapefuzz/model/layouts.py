"""Pairs a model's inputs and outputs with another target's, which may have renamed them and moved their channels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.ops import BROADCASTING

Order = tuple[int, ...]
_CHANNEL_COUNTS = (1, 3, 4)
_CHANNELS_FIRST_OPS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization", "InstanceNormalization"}
_KEEPS_LAYOUT_OPS = {*BROADCASTING, "Cast", "Identity", "Clip", "Pad", "QuantizeLinear", "DequantizeLinear"}


@dataclass(frozen=True)
class Counterpart:
    """What the other target has for one input or output."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: str
    keeps_name: bool
    # The orders of our axes that give its shape: as they are, with the channels last, or both where sizes coincide.
    orders: tuple[Order, ...]


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _spelling(name: str) -> str:
    """Converters respell punctuation, as in input_1__0 for input_1:0."""
    return re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")


def counterparts(ports: Sequence[Port], theirs: Sequence[Mapping[str, Any]], converted: bool) -> dict[str, Counterpart]:
    spell = _spelling if converted else str
    by_name = {spell(name): port for port in theirs for name in port["names"]}
    claimed = [by_name[spell(port.name)] for port in ports if spell(port.name) in by_name]
    rest = [port for port in theirs if port not in claimed]
    paired = {}
    for port in ports:
        named = by_name.get(spell(port.name))
        other = named or next((other for other in rest if _orders(port, other["shape"], converted)), None)
        if other := other or next(iter(rest), None):
            rest = [left for left in rest if left is not other]
            shape = None if other["shape"] is None else tuple(other["shape"])
            name = port.name if port.name in other["names"] else next(iter(other["names"]), "")
            paired[port.name] = Counterpart(name, shape, other["dtype"], bool(named), _orders(port, shape, converted))
    return paired


def _orders(port: Port, shape: Sequence[int | None] | None, converted: bool) -> tuple[Order, ...]:
    ours = port.shape
    if ours is None or shape is None:
        return ((),)
    if len(ours) != len(shape):
        return ()

    def clashes(order: Order) -> tuple[bool, int]:
        pairs = [(ours[axis], size) for axis, size in zip(order, shape, strict=True)]
        wrong = any(isinstance(mine, int) and size not in (None, mine) for mine, size in pairs)
        return wrong, sum(isinstance(mine, int) != (size is not None) for mine, size in pairs)

    orders = [*[channels_last(len(ours))] * (converted and 3 <= len(ours) <= 5), tuple(range(len(ours)))]
    best = min(map(clashes, orders))
    return () if best[0] else tuple(order for order in orders if clashes(order) == best)


def is_channels_last(port: Port, graph: Graph) -> bool:
    """By what the graph first does with an input, or failing that by where a few channels stand in its shape."""
    shape = port.shape or ()
    pending, seen = [port.name], set()
    while pending:
        for node, place in graph.consumers.get(pending.pop(), ()):
            if node.op_type == "Transpose" and len(order := attribute(node, "perm", [])) > 2:
                if order[1] == len(shape) - 1 and len(shape) > 3:
                    return True
            elif node.op_type in _CHANNELS_FIRST_OPS and place == 0:
                return False
            elif node.op_type in _KEEPS_LAYOUT_OPS and node.name not in seen:
                seen.add(node.name)
                pending.append(node.output[0])
    return len(shape) == 4 and shape[3] in _CHANNEL_COUNTS and shape[1] not in _CHANNEL_COUNTS
