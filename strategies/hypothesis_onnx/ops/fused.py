"""The operators of com.microsoft that ONNX Runtime's optimiser and quantiser write."""

from onnx import TensorProto

from hypothesis_onnx.ops.elementwise import broadcast
from hypothesis_onnx.ops.layers import by_heads, gemm, matrix_product, require_fixed_for
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.slicing import concatenated
from hypothesis_onnx.ops.table import MICROSOFT, describe, rule
from hypothesis_onnx.ops.thresholds import note_window
from hypothesis_onnx.ops.values import Clue, Context, Use, attention_mask, index_into, means, sum_of
from hypothesis_onnx.shapes.conditions import any_of, at_least, at_most, equal, truth
from hypothesis_onnx.shapes.node import Node, UnsupportedError, same_shape
from hypothesis_onnx.shapes.refusals import IndexOutside, NotDivisible, WrongShape, WrongWidth
from hypothesis_onnx.shapes.sizes import Size, maximum
from hypothesis_onnx.shapes.tensors import Shape, Tensor, UnknownError

# These have no size rule, but the checks must still know what they do.
describe("DecoderAttention LongformerAttention PackedAttention PackedMultiHeadAttention", MICROSOFT, ("attends",))
describe("PagedAttention", MICROSOFT, ("attends",))
describe("SparseAttention", MICROSOFT, ("attends",), state={3: 1, 4: 2})
describe("DecoderMaskedSelfAttention", MICROSOFT, ("attends",), state={4: 1})
describe("DecoderMaskedMultiHeadAttention", MICROSOFT, ("attends",), state={5: 1, 6: 2})
describe("LinearAttention", MICROSOFT, ("attends",), state={3: 1})
describe("CausalConvWithState", MICROSOFT, ("filters signal", "multiplies"), state={3: 1})
describe("NhwcConv NhwcFusedConv", MICROSOFT, ("filters signal", "multiplies", "convolves"))
describe("GemmFastGelu FusedMatMulActivation TransposeMatMul", MICROSOFT, ("multiplies", "multiplies matrices"))
describe("MatMulInteger16 MatMulFpQ4 GemmFloat8", MICROSOFT, ("multiplies", "multiplies matrices", "quantised"))
describe("QLinearConv", MICROSOFT, ("filters signal", "multiplies", "convolves", "quantised", "rounds activations"))
describe("QLinearReduceMean", MICROSOFT, ("quantised", "rounds activations"))
describe("MoE", MICROSOFT, ("discontinuous", "multiplies"))
describe("QMoE", MICROSOFT, ("discontinuous", "multiplies", "quantised"))


def _padded(optional: tuple[Tensor | None, ...], count: int) -> tuple[Tensor | None, ...]:
    """Return exactly `count` optional inputs, with None for those left out. Give up on a node that has more."""
    if any(optional[count:]):
        raise UnsupportedError("it has more inputs than the rule knows")
    return (*optional, *[None] * count)[:count]


@rule("BiasGelu FastGelu", MICROSOFT)
def bias_gelu(node: Node, data: Tensor, bias: Tensor | None = None) -> Tensor:
    """Keep the shape. The bias must be a vector as long as the last axis."""
    if bias and data.element_type != TensorProto.FLOAT:
        # Without a kernel for the type, the runtime may expand it into operators that broadcast.
        node.unsure_if(~same_shape(bias.dims, data.dims[-1:]))
    node.require_shape(bias, data.dims[-1])
    return data.like()


@rule(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    MICROSOFT,
    traits=("multiplies", "amplifies"),
    attributes="epsilon",
)
def skip_layer_normalization(node: Node, data: Tensor, skip: Tensor, *weights: Tensor | None) -> list[Tensor]:
    """Add `skip` to the data and normalise the last axis. The two must agree in their last two axes.

    The outputs are the result, the mean, the inverse deviation, and the sum before it was normalised.
    """
    node.require(data.rank in (2, 3) and skip.rank in (2, data.rank))
    node.unsure_if_empty(data, skip)
    node.require(same_shape(skip.dims[-2:], data.dims[-2:]))
    for weight in weights:
        node.require_shape(weight, data.dims[-1])
    statistic = Tensor((*data.dims[:-1], 1), TensorProto.FLOAT)
    return [data.like(), statistic, statistic, data.like()]


_EMBEDDED = {0: index_into(2), 1: index_into(4), 7: means("mask")}


@rule(
    "EmbedLayerNormalization",
    MICROSOFT,
    traits=("multiplies", "has tables"),
    takes={**_EMBEDDED, 8: index_into(3)},
    dynamic=(0, 1, 7, 8),
    attributes="epsilon mask_index_type",
)
@rule(
    "QEmbedLayerNormalization",
    MICROSOFT,
    traits=("multiplies", "quantised", "has tables"),
    takes=_EMBEDDED,
    dynamic=(0, 1, 7),
    attributes="epsilon",
)
def embed(
    node: Node,
    ids: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    *rest: Tensor | None,
) -> list[Tensor]:
    """Look up [batch, length] ids in the tables of words, positions and segments, giving [batch, length, width].

    Every index must lie within its table. Without explicit positions they count from 0, so the table of positions
    limits the length.
    """
    batch, length = node.shape_of(ids, 2)
    # The weights of the normalisation come first. The quantised form has its scales in place of the positions.
    mask, positions = (*rest[2:], None, None)[:2]
    node.require_shape(segments, batch, length)
    node.require_shape(mask, batch, length)
    require_within(node, ids, 0, words.dims[0] - 1)
    if positions and node.proto.op_type == "EmbedLayerNormalization":
        _require_one_of(node, positions, (batch, length), (1, length))
        require_within(node, positions, 0, places.dims[0] - 1, ids.is_empty)
    else:
        node.require(at_most(length, places.dims[0]) | ids.is_empty, why=IndexOutside(0, places.dims[0] - 1))
    if segments and kinds:
        require_within(node, segments, 0, kinds.dims[0] - 1)
    has_scales = len(rest) > 4
    output = Tensor((batch, length, words.dims[1]), TensorProto.FLOAT if has_scales else words.element_type)
    return [output, ids.following([batch], None), output]


def _require_one_of(node: Node, tensor: Tensor, *shapes: Shape) -> None:
    """Require one of several shapes, of which the first is the usual one."""
    node.require(any_of(same_shape(tensor.dims, shape) for shape in shapes), why=WrongShape(tensor.dims, shapes[0]))


def _require_bias(node: Node, bias: Tensor | None, batch: Size, heads: Size, length: Size, total: Size) -> None:
    """Require that a bias for attention scores is [batch or 1, heads or 1, length, total], if there is one."""
    if bias:
        shapes = [(rows, parts, length, total) for rows in (batch, 1) for parts in (heads, 1)]
        _require_one_of(node, bias, *shapes)


_ATTENTION_ATTRIBUTES = """num_heads scale unidirectional mask_filter_value qkv_hidden_sizes do_rotary
    rotary_embedding_dim past_present_share_buffer"""


@rule(
    "Attention",
    MICROSOFT,
    traits=("attends",),
    takes={3: attention_mask},
    dynamic=(0, 3, 4, 5),
    state={4: 1},
    attributes=_ATTENTION_ATTRIBUTES,
)
@rule(
    "QAttention",
    MICROSOFT,
    traits=("attends", "quantised"),
    takes={5: attention_mask},
    dynamic=(0, 5, 8),
    state={8: 1},
    attributes=_ATTENTION_ATTRIBUTES,
)
def attention(
    node: Node, data: Tensor, weights: Tensor, bias: Tensor | None = None, *optional: Tensor | None
) -> list[Tensor]:
    """Project [batch, length, width] to queries, keys and values, and give the attention's result and the new cache.

    A cache is [2, batch, heads, steps, head size], and grows by the length. A mask or a bias for the scores must fit
    the total of cached and new steps.
    """
    node.require_unset("do_rotary", "past_present_share_buffer")
    if node.proto.op_type == "QAttention":
        _, _, mask, _, _, past = _padded(optional, 6)
        score_bias = None
        node.unsure_if_empty(data)
    else:
        mask, past, score_bias = _padded(optional, 3)
    if past and (score_bias or not node.has_output(1)):
        raise UnsupportedError("the kernel takes a cache only if it returns one, and has no bias for the scores")
    (batch, length, width), heads = node.shape_of(data, 3), node.get("num_heads")
    hidden = node.get("qkv_hidden_sizes", [weights.dims[1] // 3])[-1]
    node.require(equal(width, weights.dims[0]), why=WrongWidth(width, weights.dims[0]))
    earlier = node.shape_of(past, 5)[3] if past else 0
    node.require_cache(past, 2, batch, heads, earlier, hidden // heads)
    total = earlier + length
    if mask and mask.rank == 1:
        # A vector holds each sample's end, or its end and its start. A third, longer form is not followed.
        node.unsure_if(equal(mask.dims[0], 3 * batch + 2))
        _require_one_of(node, mask, (batch,), (2 * batch,))
    elif mask:
        node.unsure_if(truth(mask.rank > 3))
        _require_one_of(node, mask, (batch, total), (batch, 1), (1, 1), (batch, length, total))
    _require_bias(node, score_bias, batch, heads, length, total)
    output = (bias or data).like([batch, length, hidden])
    return [output, output.like([2, batch, heads, total, hidden // heads])]


@rule(
    "MultiHeadAttention",
    MICROSOFT,
    traits=("attends",),
    takes={4: attention_mask},
    dynamic=(0, 1, 2, 4, 5, 6, 7),
    state={6: 1, 7: 2},
    attributes="num_heads scale unidirectional mask_filter_value",
)
def multi_head_attention(
    node: Node, query: Tensor, key: Tensor | None, value: Tensor | None, *optional: Tensor | None
) -> list[Tensor]:
    """Give the attention's result, [batch, length, width], and the new caches of keys and of values.

    Keys must have the queries' batch and head size, and as many steps as the values. A mask or a bias for the scores
    must fit the total of cached and new keys. Packed queries, keys and values are not followed.
    """
    bias, mask, score_bias, past_key, past_value = _padded(optional, 5)
    if not key or not value or query.rank != 3 or key.rank != value.rank or (past_key and key.rank != 3):
        raise UnknownError
    if bool(past_key) != bool(past_value):
        raise UnsupportedError("it has only half of a cache")
    batch, heads, length, size = by_heads(node, query, node.get("num_heads"))
    keys, values = by_heads(node, key, heads), by_heads(node, value, heads)
    new_keys, value_size = keys[2], values[3]
    node.require(same_shape(keys, (batch, heads, new_keys, size)) & same_shape(values[:3], keys[:3]))
    node.unsure_if(equal(size, 0) | equal(value_size, 0))  # it may divide by the size of a head
    node.require_shape(bias, heads * (2 * size + value_size))
    earlier = node.shape_of(past_key, 4)[2] if past_key else 0
    for past in (past_key, past_value):
        node.require_cache(past, batch, heads, earlier, size)
    total = earlier + new_keys
    if mask and mask.rank == 1:
        node.unsure_if(~equal(mask.dims[0], batch))
    elif mask:
        _require_one_of(node, mask, (batch, total), (batch, length, total))
    _require_bias(node, score_bias, batch, heads, length, total)
    presents = [query.like([batch, heads, total, width]) for width in (size, value_size)]
    return [query.like([batch, length, heads * value_size]), *presents]


_GROUP_QUERY_ATTRIBUTES = """num_heads kv_num_heads scale softcap smooth_softmax local_window_size do_rotary
    rotary_interleaved causal sliding_window_cache qk_output kv_cache_bit_width k_quant_type v_quant_type
    q_norm_epsilon k_norm_epsilon qk_norm_epsilon"""


def _total(use: Use, context: Context) -> Clue:
    """Give the value that operand 6 must have, the cached and new steps together, or operand 5, which is one less."""
    past = context.dim(use.operand(3), 2) if use.operand(3) else 0
    return sum_of("total", use.position - 6, (context.dim(use.operand(0), 1), 1), (past, 1)) or Clue("total", 0, 0)


@rule(
    "GroupQueryAttention",
    MICROSOFT,
    traits=("attends", "has tables"),
    takes={5: _total, 6: _total, 9: index_into(7)},
    dynamic=(0, 1, 2, 3, 4, 5, 6),
    state={3: 1, 4: 2},
    attributes=_GROUP_QUERY_ATTRIBUTES,
)
def group_query_attention(node: Node, query: Tensor, *others: Tensor | None) -> list[Tensor]:
    """Give the result of attention in which heads share keys, and the new caches of keys and of values.

    The kernel is told the total of cached and new steps, and in `lasts` the place of each sample's last token. Both
    must fit the cache, and the rotary tables if there are any. With a batch above 1, it takes either a whole prompt or
    one new token.
    """
    key, value, past_key, past_value, lasts, total_length, cosines, _, positions, score_bias = _padded(others, 10)
    if not lasts or not total_length or positions or score_bias:
        raise UnknownError
    node.require_unset("sliding_window_cache", "qk_output", "kv_cache_bit_width", "k_quant_type", "v_quant_type")
    if node.get("do_rotary") and not cosines:
        raise UnsupportedError("it has no tables to rotate by")
    if bool(past_key) != bool(past_value):
        raise UnsupportedError("it has only half of a cache")
    if not node.get("causal", 1):
        raise UnsupportedError("it is not causal")
    heads, key_heads = node.get("num_heads"), node.get("kv_num_heads")
    node.unsure_if_empty(query)
    # Without a key, the query holds the keys and the values too.
    batch, _, length, size = by_heads(node, query, heads if key else heads + 2 * key_heads)
    multiple = 16 if cosines else 8
    node.require(equal(size % multiple, 0), why=NotDivisible(size, multiple))
    for tensor in (key, value):
        node.require_shape(tensor, batch, length, key_heads * size)
    earlier = node.shape_of(past_key, 4)[2] if past_key else 0
    for past in (past_key, past_value):
        node.require_cache(past, batch, key_heads, earlier, size)
    total = node.size(total_length)
    node.require(equal(lasts.count, batch) & at_least(total, 1) & at_least(total, length))
    node.require(equal(batch, 1) | equal(length, 1) | equal(length, total))
    # The cache either grows by the new tokens, or was allocated with room for them.
    node.require(equal(total, earlier + length) | at_most(total, earlier))
    if cosines:
        rows, half = node.shape_of(cosines, 2)
        node.require(equal(half % 8, 0) & at_most(2 * half, size))
        node.require(at_most(total, rows), why=IndexOutside(0, rows - 1))
        require_within(node, lasts, 0, rows - 1)
    note_window(node, "local_window_size", total)
    room = node.reduce(maximum(total, earlier))
    if node.decide(equal(length, total)):
        require_within(node, lasts, 0, room - 1)
    else:
        require_within(node, lasts, length - 1, room - 1)
        require_within(node, lasts, length - 1, earlier + length - 1)
    present = query.like([batch, key_heads, room, size])
    return [query.like([batch, length, heads * size]), present, present]


@rule(
    "RotaryEmbedding",
    MICROSOFT,
    traits=("has tables",),
    takes={1: index_into(2)},
    attributes="num_heads rotary_embedding_dim interleaved is_packed_batching scale",
)
def rotary_embedding(node: Node, data: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Keep the shape. Each position must have a row in the tables of cosines and sines.

    The positions are either [batch, length], or one number from which they count on.
    """
    node.require(data.rank in (3, 4) and cosines.rank == 2)
    batch, length, (rows, half) = data.dims[0], data.dims[-2], cosines.dims
    node.require_shape(sines, *cosines.dims)
    if not node.get("is_packed_batching"):
        node.require(at_most(length, rows), why=IndexOutside(0, rows - 1))
    width, rotated = data.dims[-1], node.get("rotary_embedding_dim")
    heads = node.get("num_heads") if data.rank == 3 else 1
    if not heads:
        node.unsure_if(~equal(width % (2 * half), 0))  # the tables give the size of a head
    elif rotated:
        node.unsure_if(~equal(width % heads, 0) | at_most(width, heads * rotated - 1) | ~equal(2 * half, rotated))
    else:
        node.unsure_if(~equal(width, heads * 2 * half))
    if positions.rank < 2:
        node.require(equal(positions.count, 1))
        require_within(node, positions, 0, rows - length)
    else:
        node.require_shape(positions, batch, length)
        require_within(node, positions, 0, rows - 1)
    return data.like()


@rule(
    "FusedMatMul",
    MICROSOFT,
    traits=("pairs", "multiplies", "multiplies matrices"),
    attributes="alpha transA transB transBatchA transBatchB",
)
def fused_matmul(node: Node, left: Tensor, right: Tensor) -> Tensor:
    """Multiply as MatMul does, after the transpositions that the attributes ask for."""

    def turned(shape: Shape, side: str) -> Shape:
        if node.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], shape[-1], shape[-2]) if node.get(f"trans{side}") and len(shape) > 1 else shape

    if node.get("transBatchA") or node.get("transBatchB"):
        node.require(left.rank == right.rank >= 3)
    return left.like(matrix_product(node, turned(left.dims, "A"), turned(right.dims, "B")))


@rule(
    "DynamicQuantizeMatMul",
    MICROSOFT,
    traits=("multiplies", "multiplies matrices", "quantised", "quantises dynamically"),
    dynamic=(0, 1),
)
@rule("MatMulIntegerToFloat", MICROSOFT, traits=("multiplies", "multiplies matrices", "quantised"), dynamic=(0, 1))
def matmul_to_float(node: Node, left: Tensor, right: Tensor, scale: Tensor, *others: Tensor | None) -> Tensor:
    """Multiply as MatMul does. Scales for each row or column, and a bias, are followed only beside fixed sizes."""
    if node.proto.op_type == "DynamicQuantizeMatMul":
        zero, bias = _padded(others, 2)
        require_fixed_for(node, right, (scale, zero), bias)
    else:
        right_scale, left_zero, right_zero, bias = _padded(others, 4)
        # The optimiser may swap the two scales, so a vector in the first place is one for the columns.
        require_fixed_for(node, left, (left_zero, scale if scale.rank > 1 else None))
        require_fixed_for(node, right, (scale, right_scale, right_zero), bias)
    return scale.like(matrix_product(node, left.dims, right.dims))


@rule(
    "MatMulNBits MatMulBnb4",
    MICROSOFT,
    traits=("multiplies", "multiplies matrices", "quantised"),
    dynamic=(0,),
    attributes="K N bits block_size accuracy_level weight_prepacked quant_type transB training_mode",
)
def matmul_packed(node: Node, left: Tensor, *weights: Tensor | None) -> Tensor:
    """Multiply by a weight that is packed into a few bits, and whose real shape the attributes K and N give."""
    node.require_unset("weight_prepacked")
    if not node.get("transB", 1):
        raise UnsupportedError("its weight is not transposed")
    return left.like(matrix_product(node, left.dims, (node.get("K"), node.get("N"))))


@rule(
    "QGemm",
    MICROSOFT,
    traits=("multiplies", "multiplies matrices", "quantised", "rounds activations"),
    dynamic=(0, 3, 6),
    attributes="alpha transA transB",
)
def gemm_quantized(
    node: Node, left: Tensor, scale: Tensor, zero: Tensor, right: Tensor, *others: Tensor | None
) -> Tensor:
    right_scale, right_zero, bias, _, output_zero = _padded(others, 5)
    require_fixed_for(node, right, (right_scale, right_zero))
    return (output_zero or scale).like(gemm(node, left, right, bias).dims)


@rule("QLinearAdd", MICROSOFT, traits=("quantised", "rounds activations"), dynamic=(0, 3))
@rule("QLinearMul", MICROSOFT, traits=("multiplies", "quantised", "rounds activations"), dynamic=(0, 3))
def combine_quantized(
    node: Node, left: Tensor, scale: Tensor, zero: Tensor | None, right: Tensor, *others: Tensor | None
) -> Tensor:
    return left.like(broadcast(node, left.dims, right.dims))


@rule(
    "QLinearSigmoid QLinearLeakyRelu",
    MICROSOFT,
    traits=("quantised", "rounds activations"),
    dynamic=(0,),
    attributes="alpha",
)
@rule(
    "QLinearSoftmax",
    MICROSOFT,
    traits=("attends", "quantised", "rounds activations"),
    dynamic=(0,),
    attributes="axis opset",
)
def activate_quantized(node: Node, data: Tensor, *quantization: Tensor | None) -> Tensor:
    return data.like()


@rule("QLinearWhere", MICROSOFT, traits=("quantised", "rounds activations"), dynamic=(0, 1, 4))
def where_quantized(node: Node, test: Tensor, then: Tensor, *others: Tensor) -> Tensor:
    otherwise = others[2]  # it follows the scale and the zero point of `then`
    return then.like(broadcast(node, test.dims, then.dims, otherwise.dims))


@rule("QLinearConcat", MICROSOFT, traits=("quantised", "rounds activations"), attributes="axis")
def concat_quantized(node: Node, scale: Tensor, zero: Tensor, *triples: Tensor) -> Tensor:
    """Join as Concat does. Each part comes as three operands: its data, its scale and its zero point."""
    return concatenated(node, triples[::3], node.axis(node.get("axis"), triples[0].rank)).like()
