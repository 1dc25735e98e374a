"""A saved case's reduced model as boxes: what each node is, and the shape that it makes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.samples import read_samples
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import Port, fed_inputs, fed_ports, port_of
from hypothesis_onnx.ops import rule_for
from hypothesis_onnx.shapes.concrete import ShapeRunner, input_tensors
from shapefuzz.core.results import Finding
from shapefuzz.core.symptoms import RAISED_KINDS

_MOST_NODES = 30
_MOST_VALUES_SHOWN = 6


@dataclass(frozen=True)
class Box:
    title: str
    name: str
    role: Literal["input", "node", "origin", "symptom"]
    # The constants that it reads.
    constants: str
    # Its output's shape on the failing input, and on the passing one where that differs.
    shape: str
    passing_shape: str
    # The places of the boxes that feed it, all of which come before it.
    sources: tuple[int, ...]


@dataclass(frozen=True)
class CaseGraph:
    boxes: list[Box]
    left_out: int


def read_case_graph(finding: Finding) -> CaseGraph | None:
    """Return the boxes for a finding's saved model: its inputs, and as many nodes as fit around the faulty one.

    None when there is no case, or it cannot be read.
    """
    if finding.case is None:
        return None
    folder = Path(finding.case)
    try:
        model = read_model(folder / "model.onnx")
        user_names = normalise(model, str(folder))
    except InputError:
        return None
    graph = Graph(model)
    symptom = _drawn_node(graph, user_names, finding.node)
    origin = _drawn_node(graph, user_names, finding.origin)
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    shown = _nearest(nodes, [name for name in (symptom, origin) if name])
    failing = _shapes(graph, folder / "test_data_set_0")
    passing = _shapes(graph, folder / "passing")
    never_made = graph.descendants(graph.nodes[symptom].output) if symptom and finding.kind in RAISED_KINDS else set()

    def shapes(value: str) -> tuple[str, str]:
        """Return a value's shape on the failing input, and on the passing one where that differs."""
        shape = "no result" if value in never_made else failing.get(value, "")
        other = passing.get(value, "")
        return shape, other if other != shape else ""

    used = {name for node in shown for name in reads(node)}
    ports = [port_of(value) for value in fed_inputs(model.graph) if value.name in used or not nodes]
    boxes = []
    for port in ports:
        shape, passing_shape = shapes(port.name)
        boxes.append(
            Box(port.name, str(port), "input", constants="", shape=shape, passing_shape=passing_shape, sources=())
        )
    # For each value, the place of the box that makes it.
    places = {port.name: place for place, port in enumerate(ports)}
    for node in shown:
        role: Literal["node", "origin", "symptom"] = "node"
        if node.name in (symptom, origin):
            role = "symptom" if node.name == symptom else "origin"
        constants = ", ".join(_constant_text(graph, name) for name in node.input if name in graph.tensors)
        sources = tuple(dict.fromkeys(places[name] for name in reads(node) if name in places))
        places |= dict.fromkeys(filter(None, node.output), len(boxes))
        shape, passing_shape = shapes(next(filter(None, node.output), ""))
        user_name = user_names.get(node.name, node.name)
        boxes.append(Box(node.op_type, user_name, role, constants, shape, passing_shape, sources))
    return CaseGraph(boxes, left_out=len(nodes) - len(shown)) if boxes else None


def _drawn_node(graph: Graph, user_names: Mapping[str, str], wanted: str | None) -> str | None:
    """Return the node of the main graph that is the user's node of this name, or that holds it in a branch."""
    for name in graph.nodes:
        if user_names.get(name, name) == wanted:
            return str(graph.outermost(name).name)
    return None


def _nearest(nodes: list[onnx.NodeProto], marked: list[str]) -> list[onnx.NodeProto]:
    """As many nodes as fit a page, from around the marked ones."""
    if len(nodes) <= _MOST_NODES or not marked:
        return nodes[-_MOST_NODES:]
    makers = {value: node.name for node in nodes for value in node.output}
    neighbours = defaultdict(list)
    for node in nodes:
        for value in reads(node):
            if value in makers:
                neighbours[node.name].append(makers[value])
                neighbours[makers[value]].append(node.name)
    # Breadth first: the list grows while it is walked.
    reached = list(dict.fromkeys(marked))
    for name in reached:
        reached += [other for other in dict.fromkeys(neighbours[name]) if other not in reached]
        if len(reached) >= _MOST_NODES:
            break
    return [node for node in nodes if node.name in reached[:_MOST_NODES]]


def _constant_text(graph: Graph, name: str) -> str:
    """Return a constant as a box shows it.

    Small whole numbers steer the graph, so they are shown. Of a weight only the shape is.
    """
    values, dims = graph.constant(name), list(graph.tensors[name].dims)
    if values is not None and values.dtype.kind in "iu" and values.size <= _MOST_VALUES_SHOWN:
        return str(values.tolist() if dims else values.item())
    return str(Port(name, graph.tensors[name].data_type, tuple(dims))).replace(" ", "")


def _shapes(graph: Graph, folder: Path) -> dict[str, str]:
    """Return the shape that the size rules give each value under a saved input. Nothing is run."""
    ports = fed_ports(graph.model.graph)
    try:
        feed = read_samples([folder], ports)[0]
    except InputError:
        return {}
    run = ShapeRunner(graph, rule_for, graph.producer).run(input_tensors(ports, feed))
    shapes = {value: run.shape(value) for value in run.tensors}
    return {value: str(list(shape)) if shape else "one number" for value, shape in shapes.items() if shape is not None}
