"""Builds small models from ONNX's text syntax."""

import ast
import math
import re

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

HEADER = '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3, "com.microsoft": 1]>\n'
_LITERAL = re.compile(r"\$(\([^)]*\)|\[[^\]]*\]|[-+\w.]+)")


def build(text, opset=18, constant_nodes=False, floats=np.float32, **tensors):
    """A model from ONNX's text syntax, in which `$[1, -1]` and `$0.5` are constants and `$(8, 4)` is a random weight.

    The text may leave out the header. Each further keyword is an initializer: its values, or a shape in a tuple.
    With `constant_nodes`, constants are nodes and not initializers, as TorchScript writes them.
    """
    random = np.random.default_rng(0)
    tensors = {name: _as_array(value) for name, value in tensors.items()}
    constants = {}

    def name_of(match):
        value = ast.literal_eval(match[1])
        if isinstance(value, tuple):
            name = f"weight_{len(tensors)}"
            tensors[name] = (random.normal(size=value) / math.prod(value) ** 0.25).astype(floats)
        else:
            name, array = f"constant_{len(constants)}", np.array(value)
            constants[name] = array.astype({"f": floats, "i": np.int64, "b": bool}[array.dtype.kind])
        return name

    model = _parse(_with_header(_LITERAL.sub(name_of, text), opset))
    for name, array in constants.items():
        if constant_nodes:
            model.graph.node.insert(0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        else:
            tensors[name] = array
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in tensors.items())
    return model


def build_from_parts(inputs, body, outputs="y", **tensors):
    """`build`, for tests that list signatures and bodies apart."""
    return build(f"{HEADER} g ({inputs}) => ({outputs}) {{ {body} }}", **tensors)


def save(path, model):
    """Write a model, or its text, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build(model) if isinstance(model, str) else model, path)
    return path


def _as_array(value):
    if isinstance(value, tuple):
        return np.linspace(0.1, 1, math.prod(value), dtype=np.float32).reshape(value)
    return np.asarray(value, np.float32 if isinstance(value, float) else None)


def _with_header(text, opset):
    if text.lstrip().startswith("<"):
        return text
    imports = [f'"" : {opset}']
    imports += [f'"{domain}" : 1' for domain in ("ai.onnx.ml", "local") if f"{domain}." in text]
    return f"<ir_version: 9, opset_import: [{', '.join(imports)}]>\n{text}"


def _parse(text):
    """onnx 1.19 cannot parse a quoted dim name, so each gets a plain one while it is parsed."""
    names = {}

    def plain(shape):
        return re.sub(r'"([^"]*)"', lambda name: names.setdefault(name[1], f"quoted_{len(names)}"), shape[0])

    model = onnx.parser.parse_model(re.sub(r"(?<=\w)\[[^\]]*\]", plain, text))
    quoted = {plain: name for name, plain in names.items()}
    for value in (*model.graph.input, *model.graph.output):
        for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param in quoted):
            dim.dim_param = quoted[dim.dim_param]
    return model
