"""A model file as a possible part of a pipeline: its name, its signature and its opset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.version_converter

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import attribute, graphs_in, reads
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.signature import Port, port_of, read_inputs
from hypothesis_onnx.semantics import links, names
from shapefuzz.core.pipelines import Switch

# The nodes that stand for the caller need Range, CumSum, and Max on integers.
LEAST_OPSET = 12
ONNX_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True, eq=False)
class Part:
    path: Path
    name: links.FileName
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    opset: int
    # Set for a merged decoder whose two branches can be told apart.
    switch: Switch | None


def read_part(path: Path) -> Part:
    """Raises InputError if the file is no model."""
    model = read_model(path, light=True)
    inputs = {port.name: port for port in read_inputs(model, str(path))}
    outputs = {value.name: port_of(value) for value in model.graph.output}
    return Part(path, links.read_file_name(path.stem), inputs, outputs, opset_of(model), _switch(model.graph, inputs))


def is_plain_tensor(port: Port) -> bool:
    return port.container == "tensor" and not port.optional and port.type_name != "?"


def cache_inputs(inputs: Mapping[str, Port]) -> list[str]:
    """The inputs that are named and shaped like a cache of keys or values."""
    return [name for name, port in inputs.items() if names.suggests_cache_input(name) and len(port.shape or ()) > 2]


def _switch(graph: onnx.GraphProto, inputs: Mapping[str, Port]) -> Switch | None:
    """Return how a merged decoder chooses between its first call and a cached step, or None for any other model.

    That is an If on an input flag, of which one branch reads the caches while nothing else does.
    """
    caches = set(cache_inputs(inputs))
    for node in graph.node:
        if node.op_type != "If" or not node.input or node.input[0] not in inputs:
            continue
        flag = node.input[0]
        read_outside = {name for other in graph.node if other is not node for name in reads(other)}
        is_flag_read_inside = flag in reads(node)[1:]  # the first is the If's own condition
        if is_flag_read_inside or not read_outside.isdisjoint({flag, *caches}):
            continue
        for first, step in (("else_branch", "then_branch"), ("then_branch", "else_branch")):
            if _reads_any(node, step, caches) and not _reads_any(node, first, caches):
                return Switch(flag, first, step)
    return None


def _reads_any(node: onnx.NodeProto, branch: str, names: set[str]) -> bool:
    body = attribute(node, branch, onnx.GraphProto())
    return any(not names.isdisjoint(reads(inner)) for inner in body.node)


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ONNX_DOMAINS), default=LEAST_OPSET)


def in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model as it reads in a later opset, since a joined graph has only one. Raises InputError."""
    own = opset_of(model)
    operators = {node.op_type for graph in graphs_in(model.graph) for node in graph.node if node.domain in ONNX_DOMAINS}
    if all(_since(operator, own) == _since(operator, opset) for operator in operators):
        return model
    try:
        converted = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        raise InputError(f"a file of opset {own} cannot be joined with one of {opset}. Add --no-pipelines.") from None
    # The converter stores the shapes that it infers, which the runtime would then trust.
    del converted.graph.value_info[:]
    return converted


def _since(operator: str, opset: int) -> int | None:
    """The opset in which an operator last changed. If that is the same for two opsets, it needs no converting."""
    try:
        return int(onnx.defs.get_schema(operator, opset).since_version)
    except onnx.defs.SchemaError:
        return None
