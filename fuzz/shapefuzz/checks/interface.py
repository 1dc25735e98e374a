"""Does the compared target have the same inputs and outputs: names, ranks, layouts, types and dynamic dims?"""

import dataclasses
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import onnx

from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.ops import has_trait
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.references.ports import Counterpart, channels_last, is_channels_last
from shapefuzz.compare.run import Run
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Symptom

Side = Literal["input", "output"]


@dataclass(frozen=True, kw_only=True)
class Differs(Symptom):
    """An input or output is not the same on the other side. Each subclass is one way, with its own words."""

    kind: str = "interface"
    side: Side
    port: str
    dtype: str
    declared: tuple[Declared, ...] | None
    other: Counterpart | None

    @property
    def signature(self) -> Hashable:
        return type(self).__name__, self.side, self.port


class Missing(Differs):
    pass


class OtherShape(Differs):
    """No order of its axes gives the shape that it has there."""


class Permuted(Differs):
    """It had its channels last already, and the converter moved them all the same."""


class Renamed(Differs):
    pass


class Unnamed(Renamed):
    pass


class OtherType(Differs):
    pass


class Fixed(Differs):
    """A dynamic dim has one size there."""


def detect(run: Run) -> Seen:
    """Yield a symptom for each input and output that the other side lacks, or declares otherwise."""
    variant, reference = run.variant, run.criteria.reference
    theirs = reference.ports(variant) if reference else None
    if theirs is None:
        return
    for port in variant.inputs:
        is_read = bool(variant.graph.consumers.get(port.name))
        if is_read or port.name in theirs.inputs:  # to drop an input that nothing reads loses nothing
            yield from _compare("input", port, theirs.inputs.get(port.name), variant.graph)
    for port in variant.outputs:
        yield from _compare("output", port, theirs.outputs.get(port.name), variant.graph)


def _compare(side: Side, port: Port, other: Counterpart | None, graph: Graph) -> Seen:
    if symptom_class := _difference(port, other, graph, is_input=side == "input"):
        yield symptom_class(side=side, port=port.name, dtype=port.type_name, declared=port.shape, other=other)


def _difference(port: Port, other: Counterpart | None, graph: Graph, is_input: bool) -> type[Differs] | None:
    """Return the class of symptom for the gravest way in which a port differs from its counterpart, if any."""
    if other is None:
        return Missing
    if not other.orders:
        return OtherShape
    rank = len(port.shape or ())
    if is_input and rank > 2 and other.orders == (channels_last(rank),) and is_channels_last(port, graph):
        return Permuted
    if not other.keeps_name:
        return Renamed if other.name else Unnamed
    if port.container == "tensor" and other.dtype != port.type_name and port.type_name != "bfloat16":
        return OtherType
    fixed_there = [axis for axis, size in zip(other.orders[0], other.shape or (), strict=False) if size is not None]
    if is_input and port.shape and any(not isinstance(port.shape[axis], int) for axis in fixed_there):
        return Fixed
    return None


def locate(run: Run, symptom: Differs) -> list[Symptom]:
    """Return the symptom with a node: the first that reads the input, or the one that makes the output."""
    graph = run.variant.graph
    if symptom.side == "input":
        node = next((reader for reader, _ in graph.consumers.get(symptom.port, ())), None)
    else:
        node = graph.producer.get(symptom.port)
    return [dataclasses.replace(symptom, node=node.name, cause=_cause(symptom, node)) if node else symptom]


def _cause(symptom: Differs, node: onnx.NodeProto) -> Cause | None:
    """Return why a port lost its name or had its channels moved, where that is known."""
    if isinstance(symptom, Renamed) and has_trait(node, "copies"):
        return Cause(Why.LOSES_NAME, node.name, (node.op_type,))
    if isinstance(symptom, Permuted):
        respelt = re.sub(r"\W", "_", symptom.port.replace(":", "__"))
        why = Why.MOVES_CHANNELS if respelt == symptom.port else Why.MOVES_CHANNELS_AND_RESPELLS
        return Cause(why, node.name, (symptom.port, respelt))
    return None


CHECK = Check(Differs.kind, detect, locate, asked="once", needs_reference=True)
