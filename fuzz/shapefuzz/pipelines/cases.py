"""Splits the reduced graph of a case into files again, so that repro.py can chain them as a caller does."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import onnx
from onnx import helper

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import graphs_in, reads
from hypothesis_onnx.model.signature import Port
from hypothesis_onnx.model.weights import byte_size, tensors_in
from shapefuzz.model import surgery
from shapefuzz.model.saving import save_model
from shapefuzz.model.working import WorkingModel
from shapefuzz.pipelines.layout import Layout, split_name
from shapefuzz.pipelines.working import JoinedModel

FILES_FOLDER = "files"
# The files repeat the weights of the joined graph, once for each call. A heavier case keeps only that graph.
_MOST_BYTES = 64 * 2**20


class Stage(NamedTuple):
    """What is left of one call. Its inputs and outputs have their own names, and map to those of the joined graph."""

    label: str
    model: onnx.ModelProto
    inputs: dict[str, str]
    outputs: dict[str, str]


def write_files(folder: Path, reduced: onnx.ModelProto, working: WorkingModel) -> dict[str, Any] | None:
    """Write what is left of each file into a case. Returns the record's `pipeline`, which a single model lacks."""
    if not isinstance(working, JoinedModel):
        return None
    return write_stages(folder, split_into_stages(reduced, working), reduced, working)


def write_stages(
    folder: Path, stages: list[Stage], reduced: onnx.ModelProto, working: JoinedModel, most_bytes: float = _MOST_BYTES
) -> dict[str, Any]:
    """Write each stage to a file in the case's folder, and return the record's `pipeline`.

    If their weights exceed `most_bytes`, no file is written, and the record's `chain` is empty.
    """
    chain = []
    size = sum(byte_size(tensor) for stage in stages for tensor in tensors_in(stage.model))
    if size <= most_bytes:
        for stage in stages:
            file = f"{FILES_FOLDER}/{_file_name(stage.label)}"
            save_model(stage.model, working, folder / file, _MOST_BYTES)
            chain.append({"file": file, "inputs": stage.inputs, "outputs": stage.outputs})
    nodes = {node.name for graph in graphs_in(reduced.graph) for node in graph.node}
    caller_nodes = {name: node for name, node in working.layout.caller_nodes.items() if name in nodes}
    layout = Layout(working.layout.calls, working.layout.generations, caller_nodes)
    return {"files": list(working.parts), "chain": chain, "layout": msgspec.to_builtins(layout)}


def _file_name(label: str) -> str:
    """`decoder.onnx#step1` becomes decoder.step1.onnx."""
    plain = re.sub(r"\.onnx\w*(?=#|$)", "", label, flags=re.IGNORECASE)
    return re.sub(r"[^\w-]+", ".", plain).strip(".") + ".onnx"


def split_into_stages(reduced: onnx.ModelProto, working: JoinedModel) -> list[Stage]:
    """Cut a reduced joined graph into one model for each call that still has nodes, in the order of the calls.

    There are no stages if a value of unknown type passes from one to another, or if no node makes some output.
    """
    calls = _nodes_by_call(reduced.graph, list(working.layout.calls))
    typed = _typed_values(reduced, working)
    results = {value.name for value in reduced.graph.output}
    made_in = {name: label for label, nodes in calls.items() for node in nodes for name in node.output}
    inputs_of_call = {
        label: _taken_from_outside(label, nodes, reduced.graph, made_in, typed) for label, nodes in calls.items()
    }
    crossing = {name for names in inputs_of_call.values() for name in names}
    if not crossing <= typed.keys() or not results <= made_in.keys():
        return []

    stages = []
    for label, nodes in calls.items():
        outputs = [name for node in nodes for name in node.output if name in crossing or name in results]
        model = deepcopy(reduced)
        surgery.refill(model.graph.node, nodes)
        surgery.refill(model.graph.input, [typed[name] for name in inputs_of_call[label]])
        surgery.refill(model.graph.output, [typed.get(name) or onnx.ValueInfoProto(name=name) for name in outputs])
        surgery.prune(model)
        stages.append(_with_own_names(label, model))
    return stages


def _nodes_by_call(graph: onnx.GraphProto, labels: list[str]) -> dict[str, list[onnx.NodeProto]]:
    """Group the nodes by the label of their call, in the order of `labels`.

    A node that the reduction added has no label. It joins the first call that reads it, or else the last call.
    """
    place_of: dict[str, int] = {}
    placed: list[tuple[int, onnx.NodeProto]] = []
    for node in reversed(graph.node):
        label = split_name(node.name).label
        readers = [place_of[name] for name in node.output if name in place_of]
        place = labels.index(label) if label in labels else min(readers, default=len(labels) - 1)
        placed.insert(0, (place, node))
        for name in reads(node):
            place_of[name] = min(place, place_of.get(name, place))
    calls: dict[str, list[onnx.NodeProto]] = {}
    for place, node in sorted(placed, key=lambda entry: entry[0]):
        calls.setdefault(labels[place], []).append(node)
    return calls


def _taken_from_outside(
    label: str,
    nodes: Iterable[onnx.NodeProto],
    graph: onnx.GraphProto,
    made_in: Mapping[str, str],
    typed: Container[str],
) -> list[str]:
    """Return the values that one call's nodes read from the caller or from another call. Weights are not among them.

    `made_in` has the label of the call that makes each value, and `typed` the values whose type is known.
    """
    inputs = {value.name for value in graph.input if value.name in typed}
    weights = {tensor.name for tensor in graph.initializer}
    read = dict.fromkeys(name for node in nodes for name in reads(node))
    from_outside = [name for name in read if name in inputs or made_in.get(name, label) != label]
    return [name for name in from_outside if name not in weights]


def _typed_values(reduced: onnx.ModelProto, working: JoinedModel) -> dict[str, onnx.ValueInfoProto]:
    """The declared inputs and outputs, and the type of each other value for which one can be inferred.

    A value that passes between two stages becomes an input of the second, and an input must declare its type.
    """
    try:
        inferred = list(onnx.shape_inference.infer_shapes(reduced).graph.value_info)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        inferred = []
    types = {value.name: value.type.tensor_type.elem_type for value in inferred}
    # Inference does not know a runtime's own operators, but each file declares the types of its outputs.
    for link, value in working.passed.items():
        for declared in working.parts[link.source.file].graph.model.graph.output:
            if declared.name == link.source.port and not types.get(value):
                types[value] = declared.type.tensor_type.elem_type
    known = {name: helper.make_tensor_value_info(name, kind, None) for name, kind in types.items() if kind}
    declared_values = [value for value in (*reduced.graph.output, *reduced.graph.input) if value.HasField("type")]
    return known | {value.name: value for value in declared_values}


def _with_own_names(label: str, model: onnx.ModelProto) -> Stage:
    """Return the stage for one call's model, with its values named as in the user's file again.

    The joined graph puts a call's label before each name. It stays only where two values would otherwise have one name.
    """
    graphs = list(graphs_in(model.graph))
    ports = [*model.graph.input, *model.graph.initializer]
    values = [port.name for port in ports] + [name for graph in graphs for node in graph.node for name in node.output]
    taken = set(values)
    renamed = {}
    for name in values:
        if (own := split_name(name).own) not in taken:
            renamed[name] = own
            taken.add(own)
    inputs = {renamed.get(value.name, value.name): value.name for value in model.graph.input}
    outputs = {renamed.get(value.name, value.name): value.name for value in model.graph.output}
    surgery.rename_values(model.graph, renamed)
    for port in ports:
        port.name = renamed.get(port.name, port.name)
    return Stage(label, model, inputs, outputs)


class Refusing(msgspec.Struct, frozen=True):
    """The input that refuses the output of a case's graph, where the fault is a link that does not fit."""

    file: str
    port: Port


class SavedPipeline(msgspec.Struct, frozen=True):
    """The `pipeline` of a case's record."""

    files: list[str]
    layout: Layout
    refusing: Refusing | None = None


def read_saved_pipeline(record: Path) -> SavedPipeline | None:
    """Return None for the case of a single model. Raises InputError."""
    try:
        return msgspec.convert(json.loads(record.read_bytes()).get("pipeline"), SavedPipeline | None)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{record} is damaged: {error}. Delete its folder, and run again.") from None
