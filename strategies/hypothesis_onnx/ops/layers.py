"""Products of matrices, normalisation, quantisation, recurrent layers and attention."""

import collections
from collections.abc import Sequence

from onnx import TensorProto

from hypothesis_onnx.ops.elementwise import broadcast, require_stretches
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.thresholds import note_window
from hypothesis_onnx.ops.values import attention_mask, defined_for, index_into, positive, up_to
from hypothesis_onnx.shapes.conditions import all_of, any_of, at_least, at_most, equal, truth
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Marks, Node, UnsupportedError, same_shape
from hypothesis_onnx.shapes.refusals import (
    IndexOutside,
    NotDivisible,
    RotatesTooMuch,
    WrongShape,
    WrongState,
    WrongWidth,
)
from hypothesis_onnx.shapes.sizes import Expr, Size, Variable, product
from hypothesis_onnx.shapes.tensors import Shape, Tensor, UnknownError, replaced


def matrix_product(node: Node, left: Shape, right: Shape) -> Shape:
    """Return the shape of a product as NumPy's matmul gives it, and require that the operands fit.

    The left's columns must equal the right's rows, and the axes before the last two must broadcast.
    """
    node.require(len(left) > 0 and len(right) > 0)
    depth = right[-2 if len(right) > 1 else 0]
    # Columns of an input that meet a weight are like channels. A flattened picture's size is a limit.
    is_width = isinstance(left[-1], Expr) and isinstance(left[-1].atom, Variable) and isinstance(product(right), int)
    node.require(equal(left[-1], depth), Marks(is_channel_count=is_width), WrongWidth(left[-1], depth))
    # A vector gives the result no axis of rows, or none of columns.
    rows = left[-2:-1]
    columns = right[-1:] if len(right) > 1 else ()
    return (*broadcast(node, left[:-2], right[:-2]), *rows, *columns)


def require_fixed_for(
    node: Node, operand: Tensor, parameters: Sequence[Tensor | None], bias: Tensor | None = None
) -> None:
    """Predict nothing if scales or zero points for each row or column, or a bias, meet an operand whose sizes vary.

    They limit those sizes, and some kernels crash instead of checking them.
    """
    are_single = all(parameter is None or parameter.count == 1 for parameter in parameters)
    if not operand.is_fixed and (bias or not are_single):
        node.may_fail(reason=Reason.UNPREDICTABLE)


@rule("MatMul", traits=("pairs", "multiplies", "multiplies matrices"))
def matmul(node: Node, left: Tensor, right: Tensor) -> Tensor:
    return left.like(matrix_product(node, left.dims, right.dims))


@rule("MatMulInteger", traits=("multiplies", "multiplies matrices", "quantised"), dynamic=(0, 1))
def matmul_integer(node: Node, left: Tensor, right: Tensor, *zeros: Tensor | None) -> Tensor:
    require_fixed_for(node, left, zeros[:1])
    require_fixed_for(node, right, zeros[1:])
    return Tensor(matrix_product(node, left.dims, right.dims), TensorProto.INT32)


@rule("QLinearMatMul", traits=("multiplies", "multiplies matrices", "quantised", "rounds activations"), dynamic=(0, 3))
def matmul_quantized(node: Node, left: Tensor, scale: Tensor, zero: Tensor, right: Tensor, *others: Tensor) -> Tensor:
    require_fixed_for(node, left, (scale, zero))
    require_fixed_for(node, right, others[:2])  # its scale and its zero point
    output_zero = others[-1]
    return output_zero.like(matrix_product(node, left.dims, right.dims))


@rule("Gemm", since=7, traits=("pairs", "multiplies", "multiplies matrices"))
@rule(
    "FusedGemm",
    MICROSOFT,
    traits=("multiplies", "multiplies matrices"),
    attributes="alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
)
def gemm(node: Node, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply two matrices, either of which may be transposed. The bias must broadcast to the result."""
    # Where loading could not tell the rank, as behind a Squeeze, the kernel takes a vector for one row.
    rows, inner = (1, *left.dims) if left.rank == 1 else node.shape_of(left, 2)
    if node.get("transA"):
        rows, inner = inner, rows
    depth, columns = node.shape_of(right, 2)
    if node.get("transB"):
        depth, columns = columns, depth
    matrix_product(node, (rows, inner), (depth, columns))  # only for its demands
    require_stretches(node, bias, (rows, columns))
    return left.like([rows, columns])


@rule("Einsum", traits=("pairs", "multiplies"))
def einsum(node: Node, *operands: Tensor) -> Tensor:
    """Give the sizes that the letters of the result stand for. Across operands, a letter's sizes must broadcast."""
    # A dot stands for the ellipsis, and so for any number of axes.
    terms, arrow, wanted = node.get("equation").replace(" ", "").replace("...", ".").partition("->")
    if not arrow and terms != terms.lower():
        raise UnsupportedError("the kernel takes capital letters only with an explicit result")
    if arrow and "." in terms and "." not in wanted:
        raise UnsupportedError("the kernel does not sum over an ellipsis")
    node.unsure_if_empty(*operands)
    sizes: dict[str, Shape] = {}
    for term, operand in zip(terms.split(","), operands, strict=True):
        for letter, part in _by_letter(node, term, operand).items():
            if len(sizes.get(letter, part)) != len(part):
                raise UnknownError
            sizes[letter] = broadcast(node, sizes.get(letter, part), part)
    if not arrow:
        counts = collections.Counter(terms)
        wanted = "".join(sorted(letter for letter in sizes if counts[letter] == 1 or letter == "."))
    return operands[0].like(size for letter in wanted for size in sizes.get(letter, ()))


def _by_letter(node: Node, term: str, operand: Tensor) -> dict[str, Shape]:
    """Return the sizes that each letter of an Einsum's term stands for. A letter that occurs twice needs equal ones."""
    # The rank that is left for a dot. A term without one must name every axis, which makes this 1.
    hidden = operand.rank - len(term) + 1
    node.require(hidden >= 0 if "." in term else hidden == 1)
    found: dict[str, Shape] = {}
    rest = operand.dims
    for letter in term:
        rank = hidden if letter == "." else 1
        part, rest = rest[:rank], rest[rank:]
        node.require(same_shape(found.setdefault(letter, part), part))
    return found


@rule("Det")
def determinant(node: Node, data: Tensor) -> Tensor:
    node.require(equal(data.dims[-1], data.dims[-2]))
    return data.like(data.dims[:-2])


@rule("Inverse", MICROSOFT)
def inverse(node: Node, data: Tensor) -> Tensor:
    node.unsure_if(data.is_empty | ~equal(data.dims[-1], data.dims[-2]))
    return data.like()


@rule("CDist", MICROSOFT, traits=("pairs",), attributes="metric")
def distances(node: Node, left: Tensor, right: Tensor) -> Tensor:
    """Give the distance between each row of one matrix and each row of the other. They need equally many columns."""
    node.unsure_if_empty(left, right)
    return left.like(matrix_product(node, node.shape_of(left, 2), node.shape_of(right, 2)[::-1]))


def _require_per_channel(node: Node, data: Tensor, weights: Sequence[Tensor]) -> None:
    """Require that each weight is a vector with one number for each channel, which is the data's second axis."""
    for weight in weights:
        node.require_channels(data.dims[1] if data.rank > 1 else 1, *node.shape_of(weight, 1))


@rule("BatchNormalization", since=9, traits=("row-wise", "channels first", "multiplies"), takes={4: positive})
def batch_normalization(node: Node, data: Tensor, *weights: Tensor) -> list[Tensor]:
    _require_per_channel(node, data, weights)
    return [data.like(), *(weight.like() for weight in weights)]


@rule("InstanceNormalization", traits=("channels first", "multiplies", "amplifies"))
def instance_normalization(node: Node, data: Tensor, *weights: Tensor) -> Tensor:
    node.require(data.rank >= 3)
    _require_per_channel(node, data, weights)
    if data.element_type != TensorProto.FLOAT:
        node.unsure_if_empty(data)
    return data.like()


@rule("GroupNormalization", since=21, traits=("multiplies", "amplifies"))
def group_normalization(node: Node, data: Tensor, *weights: Tensor) -> Tensor:
    """Keep the shape. The weights have one number for each channel, and the groups must divide the channels."""
    # The runtime expands it into other operators, which reshape and broadcast the weights.
    node.unsure_if(data.is_empty | any_of(equal(weight.count, 1) | truth(weight.rank != 1) for weight in weights))
    _require_per_channel(node, data, weights)
    groups = node.get("num_groups")
    node.require(equal(data.dims[1] % groups, 0), why=NotDivisible(data.dims[1], groups))
    return data.like()


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization", traits=("multiplies", "amplifies"))
def layer_normalization(node: Node, data: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    """Keep the shape, and also give the mean and the inverse deviation over the axes from `axis` on.

    Those axes must not be empty, and the scale and the bias must broadcast to the data.
    """
    axis = node.axis(node.get("axis", -1), data.rank)
    node.require(at_least(product(data.dims[axis:]), 1))
    for weight in (scale, bias):
        require_stretches(node, weight, data.dims)
    statistic = Tensor((*data.dims[:axis], *[1] * (data.rank - axis)), TensorProto.FLOAT)
    return [data.like(), statistic, statistic]


@rule("LRN MeanVarianceNormalization")
def local_normalization(node: Node, data: Tensor) -> Tensor:
    if data.rank != 4:
        raise UnknownError
    return data.like()


def _require_scales(node: Node, data: Tensor, scale: Tensor, zero: Tensor | None) -> None:
    """Require one scale in all, or one for each place or block along the axis, and zero points to match."""
    block = node.get("block_size")
    if block or not node.decide(equal(scale.count, 1)):
        axis = node.axis(node.get("axis", 1), data.rank)
        if block:
            node.require_shape(scale, *replaced(data.dims, axis, (data.dims[axis] + block - 1) // block))
        else:
            node.require_channels(data.dims[axis], *node.shape_of(scale, 1))
    if zero:
        are_single = all_of(equal(each.count, 1) & truth(each.rank <= 1) for each in (scale, zero))
        node.require(same_shape(zero.dims, scale.dims) | are_single)


@rule("QuantizeLinear", traits=("discontinuous", "quantised", "rounds activations", "adapts"), takes={1: positive})
@rule(
    "QuantizeLinear",
    MICROSOFT,
    traits=("discontinuous", "quantised", "rounds activations", "adapts"),
    attributes="axis",
)
def quantize(node: Node, data: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    _require_scales(node, data, scale, zero)
    return data.like(element_type=zero.element_type if zero else node.get("output_dtype") or TensorProto.UINT8)


@rule("DequantizeLinear", traits=("quantised", "adapts"))
@rule("DequantizeLinear", MICROSOFT, traits=("quantised", "adapts"), attributes="axis")
def dequantize(node: Node, data: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    _require_scales(node, data, scale, zero)
    return data.like(element_type=node.get("output_dtype") or scale.element_type)


@rule("DynamicQuantizeLinear", traits=("quantised", "quantises dynamically"))
def quantize_dynamically(node: Node, data: Tensor) -> list[Tensor]:
    return [data.like(element_type=TensorProto.UINT8), Tensor((), TensorProto.FLOAT), Tensor((), TensorProto.UINT8)]


@rule(
    "LSTM",
    since=7,
    traits=("recurrent", "multiplies"),
    takes={4: up_to("length", 0, 0, "layout")},
    dynamic=(0, 4, 5, 6),
    state={5: 1, 6: 2},
    gates=4,
)
@rule(
    "GRU",
    since=7,
    traits=("recurrent", "multiplies"),
    takes={4: up_to("length", 0, 0, "layout")},
    dynamic=(0, 4, 5, 6),
    state={5: 1},
    gates=3,
)
@rule(
    "RNN",
    since=7,
    traits=("recurrent", "multiplies"),
    takes={4: up_to("length", 0, 0, "layout")},
    dynamic=(0, 4, 5, 6),
    state={5: 1},
    gates=1,
)
@rule(
    "DynamicQuantizeLSTM",
    MICROSOFT,
    traits=("recurrent", "multiplies", "quantised", "quantises dynamically"),
    takes={4: up_to("length", 0)},
    dynamic=(0, 4, 5, 6),
    state={5: 1, 6: 2},
    attributes="hidden_size direction activations activation_alpha activation_beta clip input_forget",
)
def recurrent(node: Node, data: Tensor, weights: Tensor, feedback: Tensor, *optional: Tensor | None) -> list[Tensor]:
    """Read [length, batch, features], and give the output of every step, the last state and an LSTM's last cell.

    The weights fix the features. A first state must be [directions, batch, hidden], so a constant one fixes the batch.
    """
    _bias, lengths, *states = (*optional, None, None)[:4]
    if node.get("layout"):
        raise UnknownError
    (length, batch, features), hidden = node.shape_of(data, 3), node.get("hidden_size")
    directions = 2 if node.get("direction") == "bidirectional" else 1
    feature_axis = 1 if node.proto.domain == MICROSOFT else 2  # the quantised form has its weights transposed
    node.require_channels(features, weights.dims[feature_axis])
    node.require_shape(lengths, batch)
    for state in states:
        if state:
            wanted = (directions, batch, hidden)
            node.require(same_shape(state.dims, wanted), why=WrongState(state.dims, wanted))
    if lengths:
        node.unsure_if_empty(data)
        require_within(node, lengths, 0, length)
    elif node.proto.op_type in ("LSTM", "GRU"):
        node.unsure_if(equal(length, 0))
        node.crashes_if(equal(batch, 0))
    else:
        node.unsure_if_empty(data)
    state = data.like([directions, batch, hidden])
    return [data.like([length, *state.dims]), state, state]


def by_heads(node: Node, tensor: Tensor, heads: "Size | None") -> Shape:
    """Return an attention operand's shape as (batch, heads, length, head size).

    One of rank 4 has that shape already. In one of [batch, length, width], the heads must divide the width.
    """
    if tensor.rank == 4:
        return tensor.dims
    batch, length, width = node.shape_of(tensor, 3)
    if not heads:
        raise UnknownError
    node.require(equal(width % heads, 0), why=NotDivisible(width, heads))
    return batch, heads, length, width // heads


@rule("Attention", traits=("attends",), takes={3: attention_mask, 6: up_to("length", 1, -2)}, state={4: 1, 5: 2})
def attention(node: Node, query: Tensor, key: Tensor, value: Tensor, *optional: Tensor | None) -> list[Tensor]:
    """Give the attention's result, the new caches of keys and of values, and the scores.

    Keys must have the queries' batch and head size, and their heads must divide the queries' heads. A mask must end in
    [length, cached and new keys], and only its earlier axes broadcast. `filled` counts each sample's keys that are not
    padding.
    """
    mask, past_key, past_value, filled = (*optional, None, None, None, None)[:4]
    if query.element_type == TensorProto.DOUBLE:
        raise UnknownError  # it has no kernel, and is expanded into operators that broadcast
    if (past_key or past_value) and not (past_key and past_value and node.has_output(1) and node.has_output(2)):
        raise UnsupportedError("a cache needs both of its inputs and both of its outputs")
    node.require_filled(query, key, value)
    batch, heads, length, size = by_heads(node, query, node.get("q_num_heads"))
    key_batch, key_heads, new, key_size = by_heads(node, key, node.get("kv_num_heads"))
    *value_sides, value_size = by_heads(node, value, node.get("kv_num_heads"))
    past: Size = node.shape_of(past_key, 4)[2] if past_key else 0
    node.require(same_shape((key_batch, key_size), (batch, size)) & same_shape(value_sides, (batch, key_heads, new)))
    node.require(equal(heads % key_heads, 0), why=NotDivisible(heads, key_heads))
    node.require_cache(past_key, batch, key_heads, past, size)
    node.require_cache(past_value, batch, key_heads, past, value_size)
    if mask:
        fits = truth(mask.rank <= 4) & equal(mask.dims[-1], past + new) & equal(mask.dims[-2], length)
        for given, wanted in zip(mask.dims[-3::-1], (heads, batch), strict=False):
            fits &= equal(given, wanted) | equal(given, 1)
        node.require(fits, why=WrongShape(mask.dims, (batch, heads, length, past + new)))
    note_window(node, "left_window_size", past + new - 1)
    note_window(node, "right_window_size", new - 1)
    if filled:
        node.require_shape(filled, batch)
        require_within(node, filled, 0, past + new)
    shape = (batch, heads, length, value_size) if query.rank == 4 else (batch, length, heads * value_size)
    presents = [query.like([batch, key_heads, past + new, width]) for width in (size, value_size)]
    return [query.like(shape), *presents, query.like([batch, heads, length, past + new])]


@rule("RotaryEmbedding", traits=("has tables",), takes={3: index_into(1)})
def rotary_embedding(
    node: Node, data: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None = None
) -> Tensor:
    """Keep the shape. The tables have a row for each position, or without positions one for each sample and step."""
    batch, _, length, size = by_heads(node, data, node.get("num_heads"))
    node.require(same_shape(cosines.dims, sines.dims))
    rotated = node.get("rotary_embedding_dim", 0)
    node.require(at_least(size, rotated), why=RotatesTooMuch(rotated, size))
    node.unsure_if(~equal(2 * cosines.dims[-1], node.get("rotary_embedding_dim") or size))
    if positions:
        node.require_shape(positions, batch, length)
        rows = node.shape_of(cosines, 2)[0]
        node.require(at_most(length, rows), why=IndexOutside(0, rows - 1))
        require_within(node, positions, 0, cosines.dims[0] - 1)
    else:
        node.require(same_shape(cosines.dims[:-1], (batch, length)))
    return data.like()


@rule(
    "LinearAttention",
    traits=("attends",),
    takes={1: defined_for(-0.25, 0.25), 4: defined_for(-1, 0), 5: defined_for(0, 1)},
    state={3: 1},
)
def linear_attention(node: Node, query: Tensor, key: Tensor, value: Tensor, *optional: Tensor | None) -> list[Tensor]:
    """Give the attention's result, and a state of [batch, heads, key size, value size] that no length changes.

    The state's values grow without bound unless the keys are short, the decay is a logarithm and the rate a share. That
    is why `takes` limits those operands.
    """
    past, *gates = (*optional, None)
    if node.get("v_num_heads"):
        raise UnknownError
    node.unsure_if_empty(query, key, value)
    batch, heads, length, size = by_heads(node, query, node.get("q_num_heads"))
    _, key_heads, _, width = by_heads(node, value, node.get("kv_num_heads"))
    node.require_shape(value, batch, length, key_heads * width)
    node.unsure_if(~same_shape(key.dims, (batch, length, key_heads * size)))
    node.require_cache(past, batch, key_heads, size, width)
    for gate, other in zip(gates, (key_heads * size, 1), strict=False):
        if gate:
            # The kernel does not check every axis of a gate.
            node.unsure_if(~any_of(same_shape(gate.dims, (batch, length, last)) for last in (key_heads, other)))
    return [query.like([batch, length, heads * width]), (past or query).like([batch, key_heads, size, width])]
