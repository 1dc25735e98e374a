"""Rules that read an input's role off one use of its values. To add one, write a function under `@rule`."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from hypothesis_onnx.inputs.flow import RECURRENT, Shapes, Use, dim_at, uses_of
from hypothesis_onnx.inputs.roles import Kind
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.signature import Declared, Port

_BOOL = 9
_MASK_OPERANDS = {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}
_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


@dataclass(frozen=True)
class Context:
    port: Port
    graph: Graph
    shapes: Shapes

    def dim(self, value: str, axis: int) -> Declared:
        return dim_at([self.shapes.get(value)], 0, axis)


@dataclass(frozen=True)
class Clue:
    kind: Kind
    low: float = -math.inf
    high: float = math.inf
    # A symbolic dim that bounds the values.
    dim: str | None = None
    # The values reach at most that dim's size plus this.
    dim_offset: int = -1
    landmarks: tuple[float | str, ...] = ()


Rule = Callable[[Use, Context], Clue | None]
RULES: dict[str, list[Rule]] = defaultdict(list)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            RULES[op].append(function)
        return function

    return register


def _index_below(use: Use, rows: Declared) -> Clue:
    if not isinstance(rows, int):
        shift = int(use.offset) if use.scale == 1 else 0
        return Clue("index", max(0, -shift), dim=rows, dim_offset=-1 - shift) if rows else Clue("index", 0, 0)
    low, high = sorted((use.undo(0), use.undo(rows - 1)))
    return Clue("index", math.ceil(low), math.floor(high))


@rule("Gather", "GatherElements", "ScatterElements", "Scatter", "GatherBlockQuantized")
def table_index(use: Use, context: Context) -> Clue | None:
    if use.position != 1:
        return None
    axis = attribute(use.node, "axis", attribute(use.node, "gather_axis", 0))
    return _index_below(use, context.dim(use.operand(0), axis))


@rule("GatherND", "ScatterND")
def coordinates(use: Use, context: Context) -> Clue | None:
    if use.position != 1:
        return None
    first = attribute(use.node, "batch_dims", 0)
    depth = context.dim(use.operand(1), -1)
    return _index_below(use, context.dim(use.operand(0), first) if depth == 1 else None)


@rule("OneHot")
def class_index(use: Use, context: Context) -> Clue | None:
    depth = context.graph.scalar(use.operand(1))
    return _index_below(use, int(depth)) if use.position == 0 and depth and math.isfinite(depth) else None


@rule("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
def label(use: Use, context: Context) -> Clue | None:
    return _index_below(use, context.dim(use.operand(0), 1)) if use.position == 1 else None


@rule("ArrayFeatureExtractor")
def feature_index(use: Use, context: Context) -> Clue | None:
    return _index_below(use, context.dim(use.operand(0), -1)) if use.position == 1 else None


@rule("RoiAlign")
def image_index(use: Use, context: Context) -> Clue | None:
    return _index_below(use, context.dim(use.operand(0), 0)) if use.position == 2 else None


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def fused_embedding(use: Use, context: Context) -> Clue | None:
    if table := {0: 2, 1: 4, 8: 0 if use.node.op_type.startswith("Q") else 3}.get(use.position):
        return _index_below(use, context.dim(use.operand(table), 0))
    return Clue("mask") if use.position == 7 else None


@rule("RotaryEmbedding", "GroupQueryAttention")
def rotary_position(use: Use, context: Context) -> Clue | None:
    position, table = (1, 2) if use.node.domain == "com.microsoft" else (3, 1)
    if use.node.op_type == "GroupQueryAttention":
        position, table = 9, 7
    return _index_below(use, context.dim(use.operand(table), 0)) if use.position == position else None


@rule(*_MASK_OPERANDS)
def attention_mask(use: Use, context: Context) -> Clue | None:
    is_mask = use.position == _MASK_OPERANDS[use.node.op_type] and not context.port.is_float
    return Clue("mask") if is_mask and len(context.port.shape or ()) > 1 else None


@rule("ReduceSum", "CumSum")
def summed_into_a_length(use: Use, context: Context) -> Clue | None:
    """A mask whose sum must be long enough for what it measures, so that only a full one is sure to be valid."""
    if use.position or (use.scale, use.offset) != (1, 0) or context.port.is_float or not use.node.output:
        return None
    for later in uses_of(use.node.output[0], context.graph):
        op = later.node.op_type
        runs_off_the_start = op in _INDEXING and later.position == 1 and later.scale + later.offset < 0
        if runs_off_the_start or (op, later.position) == ("GroupQueryAttention", 5):
            return Clue("mask", low=1)
    return None


@rule("Mul")
def inverted_and_made_huge(use: Use, context: Context) -> Clue | None:
    factor = context.graph.scalar(use.other)
    if factor is None or abs(factor) < 1000:
        return None
    if (use.scale, use.offset) in ((-1, 1), (1, -1)):
        return Clue("mask")
    return Clue("padding") if (use.scale, use.offset) == (1, 0) and factor < 0 else None


@rule("Cast")
def truth_value(use: Use, context: Context) -> Clue | None:
    return Clue("mask") if attribute(use.node, "to") == _BOOL else None


@rule(*COMPARISONS)
def compared_with_constant(use: Use, context: Context) -> Clue | None:
    values = context.graph.constant(use.other)
    if values is None:
        return None
    marks = [use.undo(value) for value in values.astype(float).tolist() if abs(value) < 2**53]
    return Clue("selector", landmarks=tuple(marks)) if marks else None


@rule("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def compared_with_positions(use: Use, context: Context) -> Clue | None:
    name = use.other
    while (node := context.graph.producer.get(name)) and node.input:
        if node.op_type == "Range":
            is_per_row = len(context.port.shape or ()) <= 1 or (context.port.shape or (0,))[-1] == 1
            size = context.dim(name, 0)
            return Clue("length", dim=size if isinstance(size, str) else None) if is_per_row else None
        if node.op_type not in ("Unsqueeze", "Cast", "Expand", "Reshape", "Tile", "Identity"):
            break
        name = node.input[0]
    return None


@rule(*RECURRENT, "ReverseSequence")
def sequence_length(use: Use, context: Context) -> Clue | None:
    if use.position != (1 if use.node.op_type == "ReverseSequence" else 4):
        return None
    steps = context.dim(use.operand(0), attribute(use.node, "time_axis", attribute(use.node, "layout", 0)))
    return Clue("length", high=steps) if isinstance(steps, int) else Clue("length", dim=steps)


@rule("TopK")
def top_count(use: Use, context: Context) -> Clue | None:
    if use.position != 1:
        return None
    available = context.dim(use.operand(0), attribute(use.node, "axis", -1))
    return Clue("count", high=available) if isinstance(available, int) else Clue("count", dim=available or "?")


@rule("Loop", "NonMaxSuppression")
def repeat_count(use: Use, context: Context) -> Clue | None:
    if use.node.op_type == "NonMaxSuppression" and use.position > 2:
        return Clue("range", 0.0, 1.0)
    return Clue("count") if use.position == (0 if use.node.op_type == "Loop" else 2) else None


@rule("Reshape", "Expand", "Tile", "ConstantOfShape", "Range", "Resize", "Pad", "Slice", "Split", "OneHot")
def part_of_a_shape(use: Use, context: Context) -> Clue | None:
    op = use.node.op_type
    if op == "Resize" and use.position == min(2, len(use.node.input) - 1):
        return Clue("knob")
    sizing = {"ConstantOfShape": (0,), "Range": (0, 1, 2), "Resize": (3,), "Slice": (1, 2)}.get(op, (1,))
    return Clue("size") if use.position in sizing else None


@rule("Split", "SplitToSequence")
def lengths_of_parts(use: Use, context: Context) -> Clue | None:
    whole = context.dim(use.operand(0), attribute(use.node, "axis", 0))
    is_list = use.position == 1 and len(context.port.shape or ()) == 1 and (use.scale, use.offset) == (1, 0)
    return Clue("parts", dim=whole) if is_list and isinstance(whole, str) else None


@rule("Div", "Mod", "Reciprocal")
def divisor(use: Use, context: Context) -> Clue | None:
    if use.position != (use.node.op_type != "Reciprocal"):
        return None
    if context.port.is_float:  # data that is divided by its own peak may be blank like any other
        return None if use.measured_by else Clue("positive")
    return Clue("divisor")


@rule("Log", "Sqrt", "Pow")
def needs_a_positive(use: Use, context: Context) -> Clue | None:
    if use.node.op_type == "Pow":
        power = context.graph.scalar(use.operand(1))
        if use.position or (power is not None and power >= 0 and float(power).is_integer()):
            return None
    return Clue("positive") if context.port.is_float and use.scale > 0 and "Abs" not in use.measured_by else None


@rule("LabelEncoder", "CategoryMapper", "OneHotEncoder", "DictVectorizer", "TfIdfVectorizer")
def vocabulary(use: Use, context: Context) -> Clue | None:
    is_text = context.port.type_name == "string" or context.port.key_type == 8
    holders = ("keys_strings", "cats_strings", "string_vocabulary", "pool_strings", "classes_strings")
    for holder in holders if is_text else ("keys_int64s", "cats_int64s", "int64_vocabulary", "pool_int64s"):
        if words := attribute(use.node, holder):
            known = tuple(word.decode(errors="replace") if is_text else word for word in words[:64])
            return Clue("text" if is_text else "choice", landmarks=known)
    return None
