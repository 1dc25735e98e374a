"""Rules that say which dims an operator needs to be equal. To add one, write a function under `@rule`."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.graph import attribute
from hypothesis_onnx.model.signature import Declared

Operands = list[tuple[Declared, ...] | None]


class Meeting(NamedTuple):
    left: Declared
    right: Declared
    # The right side is the channel count of a weight.
    channels: bool = False


Rule = Callable[[onnx.NodeProto, Operands], Iterator[Meeting]]
RULES: dict[str, Rule] = {}

BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu"),
    *("And", "Or", "Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
RECURRENT = ("LSTM", "GRU", "RNN")


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def dim_at(shapes: Operands, operand: int, axis: int) -> Declared:
    shape = shapes[operand] if operand < len(shapes) else None
    return shape[axis] if shape and -len(shape) <= axis < len(shape) else None


def _aligned(left: tuple[Declared, ...], right: tuple[Declared, ...]) -> Iterator[Meeting]:
    return (Meeting(*pair) for pair in zip(reversed(left), reversed(right), strict=False) if 1 not in pair)


@rule(*BROADCASTING)
def broadcast(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    for left, right in itertools.combinations([shape for shape in shapes[:8] if shape], 2):
        yield from _aligned(left, right)


@rule("Concat")
def concat(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    for left, right in itertools.pairwise(shape for shape in shapes if shape):
        if len(left) == len(right):
            joined = attribute(node, "axis", 0) % len(left)
            yield from (Meeting(left[axis], right[axis]) for axis in range(len(left)) if axis != joined)


@rule("MatMul", "MatMulInteger")
def matmul(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    if len(shapes) > 1 and (left := shapes[0]) and (right := shapes[1]):
        yield Meeting(left[-1], right[-2 if len(right) > 1 else 0], channels=len(right) == 2)
        yield from _aligned(left[:-2], right[:-2])


@rule("Gemm")
def gemm(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    left = dim_at(shapes, 0, 0 if attribute(node, "transA") else 1)
    yield Meeting(left, dim_at(shapes, 1, 1 if attribute(node, "transB") else 0), channels=True)


@rule("Conv", "ConvInteger", "ConvTranspose")
def convolution(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    transposed = node.op_type == "ConvTranspose"
    if isinstance(count := dim_at(shapes, 1, 0 if transposed else 1), int):
        yield Meeting(dim_at(shapes, 0, 1), count * (1 if transposed else attribute(node, "group", 1)), channels=True)


@rule("BatchNormalization", "InstanceNormalization")
def channel_norm(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    yield Meeting(dim_at(shapes, 0, 1), dim_at(shapes, 1, 0), channels=True)


@rule("LayerNormalization", "RMSNormalization")
def feature_norm(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    if dim_at(shapes, 1, -1) != 1:
        yield Meeting(dim_at(shapes, 0, -1), dim_at(shapes, 1, -1), channels=True)


@rule(*RECURRENT)
def recurrent(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    batch_axis = 0 if attribute(node, "layout") else 1
    batch = dim_at(shapes, 0, batch_axis)
    yield Meeting(dim_at(shapes, 0, 2), dim_at(shapes, 1, 2), channels=True)
    yield Meeting(batch, dim_at(shapes, 4, 0))
    for state in (5, 6):
        yield Meeting(batch, dim_at(shapes, state, batch_axis))
        yield Meeting(dim_at(shapes, state, 2), dim_at(shapes, 2, 2), channels=True)


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def fused_embedding(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    for segments_or_mask, axis in itertools.product((1, 7), (0, 1)):
        yield Meeting(dim_at(shapes, 0, axis), dim_at(shapes, segments_or_mask, axis))


@rule("Einsum")
def einsum(node: onnx.NodeProto, shapes: Operands) -> Iterator[Meeting]:
    terms = attribute(node, "equation", b"").replace(b" ", b"").split(b"->")[0].split(b",")
    seen: dict[int, Declared] = {}
    for term, shape in zip(terms, shapes, strict=False):
        if shape and b"." not in term:
            for letter, size in zip(term, shape, strict=False):
                yield Meeting(seen.setdefault(letter, size), size)
