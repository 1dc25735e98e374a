"""Builds tiny .tflite files that imitate a converter's output, without TensorFlow or a converter.

Run it to write examples/permuted_input.tflite again.
"""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# Those of examples/permuted_input.onnxtxt.
FILTERS = ((0.5, -0.2, 0.1), (0.3, 0.8, -0.6))
_TYPES = {"float32": schema.TensorType.FLOAT32, "int32": schema.TensorType.INT32}


def _table(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


class _Graph:
    def __init__(self):
        self.tensors, self.operators, self.codes = [], [], []
        self.buffers = [schema.BufferT()]  # the first is empty, and stands for no data

    def tensor(self, name, shape, dtype="float32", buffer=0):
        """A dynamic dim is -1 in the signature, and 1 in the shape."""
        sizes = {"shape": [abs(size) for size in shape], "shapeSignature": list(shape)}
        self.tensors.append(_table(schema.TensorT, name=name, type=_TYPES[dtype], buffer=buffer, **sizes))
        return len(self.tensors) - 1

    def constant(self, name, array):
        self.buffers.append(_table(schema.BufferT, data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(name, array.shape, array.dtype.name, len(self.buffers) - 1)

    def operator(self, code, inputs, output, **options):
        index = len(self.codes)
        self.codes.append(_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code))
        self.operators.append(_table(schema.OperatorT, opcodeIndex=index, inputs=inputs, outputs=[output], **options))
        return output

    def serialise(self, first, last):
        graph = _table(schema.SubGraphT, tensors=self.tensors, operators=self.operators, inputs=[first], outputs=[last])
        model = _table(schema.ModelT, version=3, subgraphs=[graph], operatorCodes=self.codes, buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def conv_relu(shape, name="image", filters=FILTERS, order=None):
    """A 1x1 convolution and a ReLU, channels last. With `order`, the input is first transposed by it."""
    graph, weights = _Graph(), np.array(filters, np.float32)
    first = pixels = graph.tensor(name, shape)
    if order:
        shape = [shape[axis] for axis in order]
        operands = [first, graph.constant("order", np.array(order, np.int32))]
        pixels = graph.operator(schema.BuiltinOperator.TRANSPOSE, operands, graph.tensor("pixels", shape))
    kernel = graph.constant("filters", weights[:, None, None, :])
    bias = graph.constant("bias", np.zeros(len(weights), np.float32))
    relu = schema.ActivationFunctionType.RELU
    last = graph.operator(
        schema.BuiltinOperator.CONV_2D,
        [pixels, kernel, bias],
        graph.tensor("features", [*shape[:3], len(weights)]),
        builtinOptionsType=schema.BuiltinOptions.Conv2DOptions,
        builtinOptions=_table(schema.Conv2DOptionsT, strideH=1, strideW=1, fusedActivationFunction=relu),
    )
    return graph.serialise(first, last)


def permuted_input():
    """[1, 24, 32, 3] with axis 1 moved to the end, and a Transpose that puts it back."""
    return conv_relu([1, 32, 3, 24], order=[0, 3, 1, 2])


if __name__ == "__main__":
    (Path(__file__).parents[2] / "examples" / "permuted_input.tflite").write_bytes(permuted_input())
