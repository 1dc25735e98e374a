"""Does the compared target have the same inputs and outputs: names, ranks, layouts, types and dynamic dims?"""

import dataclasses
from collections.abc import Iterator

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import Port
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.layouts import Counterpart, channels_last, is_channels_last
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

KIND = "interface"
COSTLY = False


def skip_reason(variant: Variant) -> str | None:
    return None


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    """The feed plays no part, so a search asks this only once."""
    compared = Compared(variant)
    if "inputs" not in compared.description:  # ONNX Runtime takes the signature as it stands
        return
    for side, ports, theirs in (
        ("inputs", variant.inputs, compared.inputs),
        ("outputs", variant.outputs, compared.outputs),
    ):
        for port in ports:
            if port.name not in theirs and side == "inputs" and not variant.graph.consumers.get(port.name):
                continue  # nothing reads it, so dropping it loses nothing
            if found := _difference(port, theirs.get(port.name), variant.graph, side == "inputs"):
                other = theirs.get(port.name)
                detail = {"side": side, "port": port.name, "aspect": found[0]}
                detail |= {"name": other.name, "shape": other.shape, "dtype": other.dtype} if other else {}  # type: ignore[dict-item]
                yield Symptom(KIND, f"{side[:-1]} {port.name!r} {found[1]}", detail=detail)


def _shown(other: Counterpart) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in other.shape or ())}]"


def _difference(port: Port, other: Counterpart | None, graph: Graph, is_input: bool) -> tuple[str, str] | None:
    if other is None:
        return "missing", "is missing there"
    ours = str(port).removeprefix(port.type_name)
    if not other.orders:
        return "shape", f"is {ours}, and there it is {_shown(other)}"
    rank = len(port.shape or ())
    if is_input and rank > 2 and other.orders == (channels_last(rank),) and is_channels_last(port, graph):
        return "layout", f"was channels-last already, and is permuted from {ours} to {_shown(other)}"
    if not other.keeps_name:
        return "name", f"is called {other.name!r} there" if other.name else "has no name there"
    if port.container == "tensor" and other.dtype != port.type_name and port.type_name != "bfloat16":
        return "dtype", f"is {port.type_name}, and there it is {other.dtype}"
    sizes = zip(other.orders[0], other.shape or (), strict=False)
    if (
        is_input
        and port.shape
        and any(size is not None and not isinstance(port.shape[axis], int) for axis, size in sizes)
    ):
        return "dynamic", f"is {ours}, and there it is fixed to {_shown(other)}"
    return None


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    name, graph = symptom.detail["port"], variant.graph
    readers = [node for node, _ in graph.consumers.get(name, ())]
    node = next(iter(readers), None) if symptom.detail["side"] == "inputs" else graph.producer.get(name)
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
