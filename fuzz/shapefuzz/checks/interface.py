"""Does the compared target have the same inputs and outputs: names, ranks, layouts, types and dynamic dims?"""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Declared, Port
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.layouts import Counterpart, channels_last, is_channels_last
from shapefuzz.model.variant import Variant

_REPRO = """\
{% with target = record.compare, function = "load_other" %}
{% include "runtimes/" ~ target.runtime ~ ".py.j2" %}
{% endwith %}


def fault():
    ours, ports = {{ symptom.port | literal }}, load_other().ports[{{ (symptom.side ~ 's') | literal }}]
    found = [(sorted(names), shape, str(dtype)) for names, shape, dtype in ports]
    listed = f"the other target's {{ symptom.side }}s are {found}"
{% if not symptom.other or not symptom.other.keeps_name %}
    if not any(ours in names for names, _, _ in ports):
        return f"{ours!r} is lost: {listed}"
{% else %}
    theirs, declared = {{ symptom.other.name | literal }}, {{ (symptom.dtype, symptom.declared) | literal }}
    for names, shape, dtype in ports:
{% if symptom.dtype != symptom.other.dtype %}
        if theirs in names and dtype.name == {{ symptom.other.dtype | literal }}:
{% else %}
        if theirs in names and tuple(shape) == {{ symptom.other.shape | literal }}:
{% endif %}
            return f"{ours!r} is {declared} in model.onnx, and {listed}"
{% endif %}
"""


@dataclass(frozen=True, kw_only=True)
class Differs(Symptom):
    kind: str = "interface"
    side: Literal["input", "output"]
    port: str
    dtype: str
    declared: tuple[Declared, ...] | None
    other: Counterpart | None

    @property
    def manner(self) -> Hashable:
        return type(self).__name__, self.side, self.port


class Missing(Differs):
    TEMPLATE = "{side} {port!r} is missing there"


class OtherShape(Differs):
    TEMPLATE = "{side} {port!r} is {declared}, and there it is {other.shape}"


class Permuted(Differs):
    TEMPLATE = "{side} {port!r} was channels-last already, and is permuted from {declared} to {other.shape}"


class Renamed(Differs):
    TEMPLATE = "{side} {port!r} is called {other.name!r} there"


class Unnamed(Renamed):
    TEMPLATE = "{side} {port!r} has no name there"


class OtherType(Differs):
    TEMPLATE = "{side} {port!r} is {dtype}, and there it is {other.dtype}"


class Fixed(Differs):
    TEMPLATE = "{side} {port!r} is {declared}, and there it is fixed to {other.shape}"


def detect(run: Run) -> Seen:
    variant = run.variant
    compared = Compared(variant)
    if "inputs" not in compared.description:  # ONNX Runtime takes the signature as it stands
        return
    sides: dict[Literal["input", "output"], tuple[tuple[Port, ...], dict[str, Counterpart]]] = {
        "input": (variant.inputs, compared.inputs),
        "output": (variant.outputs, compared.outputs),
    }
    for side, (ports, theirs) in sides.items():
        for port in ports:
            other = theirs.get(port.name)
            if other is None and side == "input" and not variant.graph.consumers.get(port.name):
                continue  # nothing reads it, so dropping it loses nothing
            if differs := _difference(port, other, variant.graph, side == "input"):
                yield differs(side=side, port=port.name, dtype=port.type_name, declared=port.shape, other=other)


def _shown(other: Counterpart) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in other.shape or ())}]"


def _difference(port: Port, other: Counterpart | None, graph: Graph, is_input: bool) -> type[Differs] | None:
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
    sizes = zip(other.orders[0], other.shape or (), strict=False)
    if (
        is_input
        and port.shape
        and any(size is not None and not isinstance(port.shape[axis], int) for axis, size in sizes)
    ):
        return Fixed
    return None


def locate(variant: Variant, feed: Feed, symptom: Differs) -> Symptom | None:
    name, graph = symptom.port, variant.graph
    readers = [node for node, _ in graph.consumers.get(name, ())]
    node = next(iter(readers), None) if symptom.side == "input" else graph.producer.get(name)
    return dataclasses.replace(symptom, node=node.name if node else None)


def moved_channels(variant: Variant) -> list[str]:
    """The ordinary changes of layout, which are no fault."""
    compared = Compared(variant)
    return [
        f"{port.name!r} is {_shown(other)}"
        for ports, theirs in ((variant.inputs, compared.inputs), (variant.outputs, compared.outputs))
        for port in ports
        if (other := theirs.get(port.name))
        and len(other.orders) == 1
        and other.orders[0] != tuple(sorted(other.orders[0]))
        if not (theirs is compared.inputs and is_channels_last(port, variant.graph))
    ]


_WORDING = Wording("the compared target has another interface", "", "the converter's")
CHECK = Check(Differs.kind, _WORDING, _REPRO, detect, locate, asked="once", needs_reference=True)
