"""Products of matrices, normalisation, recurrent layers and attention, with their fused and quantised forms.

Each rule gives a label to each axis of its operands, which it names by their position, and of its results. So "b" says
that the first axis runs through to the result's "b", and that the node works along all later ones. A "." is an axis
that it works along.
"""

import collections

from hypothesis_onnx.axes.rules.elementwise import along
from hypothesis_onnx.axes.step import ALONG, Labels, Step, from_end
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import Value
from hypothesis_onnx.ops.table import MICROSOFT
from hypothesis_onnx.shapes.tensors import UnknownError


def _product_labels(left_rank: int, right_rank: int) -> tuple[list[int | str], list[int | str], list[int | str]]:
    """The labels of a MatMul's two operands and of its result. A vector has only the axis that is summed over."""
    left: list[int | str] = [ALONG]
    right: list[int | str] = [ALONG]
    result = from_end(max(left_rank, right_rank))[:-2]
    if left_rank > 1:
        left = [*from_end(left_rank)[:-2], "m", ALONG]
        result.append("m")
    if right_rank > 1:
        right = [*from_end(right_rank)[:-2], ALONG, "n"]
        result.append("n")
    return left, right, result


@axis_rule("MatMul MatMulInteger QLinearMatMul")
@axis_rule("MatMulIntegerToFloat", MICROSOFT)
def matmul(step: Step) -> Value:
    """A product keeps the rows apart unless they lie on the axis that it sums over."""
    second = 3 if step.node.op_type == "QLinearMatMul" else 1
    left, right, result = _product_labels(step.rank(0), step.rank(second))
    # A scale, a zero point or a bias may have an entry for each column or each matrix of the second operand.
    has_lists = any(step.tensor(slot).count != 1 for slot in step.slots if slot not in (0, second))
    if has_lists and (step.operands[second].place or step.rank(second) > 2):
        raise UnknownError
    return step.carry({0: left, second: right}, result)


@axis_rule("FusedMatMul", MICROSOFT)
def fused_matmul(step: Step) -> Value:
    """A MatMul whose operands may be transposed first."""

    def as_given(labels: list[int | str], side: str) -> Labels:
        """Return the labels of an operand as the node gets it, from those that it has once it is transposed."""
        if step.get(f"trans{side}") and len(labels) > 1:
            labels = [*labels[:-2], labels[-1], labels[-2]]
        if step.get(f"transBatch{side}"):
            labels = [labels[-2], *labels[:-2], labels[-1]]
        return labels

    left, right, result = _product_labels(step.rank(0), step.rank(1))
    return step.carry({0: as_given(left, "A"), 1: as_given(right, "B")}, result)


@axis_rule("MatMulNBits MatMulBnb4", MICROSOFT)
def matmul_packed(step: Step) -> Value:
    return along(step, [-1])


@axis_rule("DynamicQuantizeMatMul", MICROSOFT)
def matmul_dynamically_quantized(step: Step) -> Value:
    """One scale is found for the whole of the first operand."""
    return step.carry({0: ALONG}, ALONG)


@axis_rule("Gemm")
@axis_rule("FusedGemm QGemm", MICROSOFT)
def gemm(step: Step) -> Value:
    """A product of two matrices, either of which may be transposed, plus a bias that is broadcast."""
    second, bias = (3, 6) if step.node.op_type == "QGemm" else (1, 2)
    operands = {0: ".m" if step.get("transA") else "m.", second: "n." if step.get("transB") else ".n"}
    if step.has(bias):
        operands[bias] = "mn"[2 - step.rank(bias) :]
    if step.node.op_type == "QGemm":
        operands |= {slot: "n" for slot in (4, 5) if step.has(slot) and step.rank(slot)}
    return step.carry(operands, "mn")


@axis_rule("CDist", MICROSOFT)
def distances(step: Step) -> Value:
    return step.carry({0: "m.", 1: "n."}, "mn")


@axis_rule("Einsum")
def einsum(step: Step) -> Value:
    """The equation's letters are the labels. With no arrow, the result has the letters that occur only once."""
    terms, arrow, wanted = step.get("equation").replace(" ", "").replace("...", "*").partition("->")
    if not arrow:
        uses = collections.Counter(terms.replace(",", ""))
        wanted = "".join(sorted(letter for letter, count in uses.items() if count == 1 or letter == "*"))

    def labels(term: str, rank: int) -> Labels:
        before, star, after = term.partition("*")
        return [*before, *from_end(rank - len(before + after) if star else 0), *after]

    operands = {slot: labels(term, step.rank(slot)) for slot, term in enumerate(terms.split(","))}
    return step.carry(operands, labels(wanted, step.result().rank))


@axis_rule("Det")
def determinant(step: Step) -> Value:
    matrices = from_end(step.rank(0))[:-2]
    return step.carry({0: matrices}, matrices)


@axis_rule("BatchNormalization")
def batch_normalization(step: Step) -> list[Value]:
    """In training it takes its statistics from the data, over every axis but the channels."""
    is_training = step.get("training_mode") or len(step.node.output) > 1
    data: Labels = ".c" if is_training else [0, "c", *range(2, step.rank(0))]
    return step.carry_each({0: data, 1: "c", 2: "c", 3: "c", 4: "c"}, data, "c", "c", "c", "c")


@axis_rule("InstanceNormalization")
def instance_normalization(step: Step) -> Value:
    return step.carry({0: "bc", 1: "c", 2: "c"}, "bc")


@axis_rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(step: Step) -> list[Value]:
    """It works along all axes from the named one on. The scale and the bias line up with the last axes."""
    rank = step.rank(0)
    data = from_end(rank, range(step.get("axis", -1) % rank, rank))
    operands = {slot: data[rank - step.rank(slot) :] for slot in step.slots}
    return step.carry_each(operands, data, data, data)


@axis_rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_normalization(step: Step) -> list[Value]:
    data = from_end(step.rank(0), [-1])
    return step.carry_each({0: data, 1: from_end(step.rank(1), [-1])}, data, data, data, data)


@axis_rule("LRN")
def local_response(step: Step) -> Value:
    return along(step, [1])


@axis_rule("MeanVarianceNormalization")
def standardize(step: Step) -> Value:
    if step.opset < 9:
        raise UnknownError
    return along(step, step.get("axes", (0, 2, 3)))


@axis_rule("LSTM GRU RNN")
@axis_rule("DynamicQuantizeLSTM", MICROSOFT)
def recurrent(step: Step) -> list[Value]:
    """It steps along time and treats each index of the batch alone. The batch-first layout is not followed."""
    if step.get("layout"):
        raise UnknownError
    # The sequence, its lengths, and the initial hidden and cell states.
    operands = {0: ".b", 4: "b", 5: ".b", 6: ".b"}
    if step.node.domain == MICROSOFT:  # it finds one scale for all rows
        operands = dict.fromkeys(operands, ALONG)
    return step.carry_each(operands, "..b", ".b", ".b")


def _bias_labels(step: Step, slot: int) -> Labels:
    """Return the labels of what is added to scores of [batch, heads, queries, keys], and may lack the batch."""
    return "b" if step.has(slot) and step.rank(slot) == 4 else ALONG


def _mask_labels(step: Step, slot: int) -> Labels:
    """Return the labels of an attention's mask, which has the batch first.

    A vector must have one length for each row. A longer one has lists of starts and ends, which are not followed.
    """
    if step.has(slot) and step.rank(slot) == 1 and not step.sizes.are_equal(step.shape(slot)[0], step.shape(0)[0]):
        raise UnknownError
    return "b"


def _require_presents(step: Step) -> None:
    """Raise UnknownError unless the node returns its cache.

    With no outputs for the keys and values of its cache, the kernel's result for a row changes with the batch.
    """
    presents = step.node.output[1:3]
    if len(presents) < 2 or not all(presents):
        raise UnknownError


@axis_rule("Attention")
def attention(step: Step) -> list[Value]:
    # Query, key, value, mask, past key, past value and the keys' lengths.
    operands = {0: "b", 1: "b", 2: "b", 3: _bias_labels(step, 3), 4: "b", 5: "b", 6: "b"}
    return step.carry_each(operands, "b", "b", "b", "b")


@axis_rule("LinearAttention")
def linear_attention(step: Step) -> list[Value]:
    return step.carry_each(dict.fromkeys(range(6), "b"), "b", "b")


@axis_rule("Attention", MICROSOFT)
def self_attention(step: Step) -> list[Value]:
    # Input, mask, past and bias of the scores. The past stacks keys and values on its first axis.
    return step.carry_each({0: "b", 3: _mask_labels(step, 3), 4: ".b", 5: _bias_labels(step, 5)}, "b", ".b")


@axis_rule("QAttention", MICROSOFT)
def self_attention_quantized(step: Step) -> list[Value]:
    # Input, mask and past.
    return step.carry_each({0: "b", 5: _mask_labels(step, 5), 8: ".b"}, "b", ".b")


@axis_rule("MultiHeadAttention", MICROSOFT)
def multi_head_attention(step: Step) -> list[Value]:
    """Attention keeps the first axis apart, in its result and in both caches, and works along all later axes."""
    if step.has(9):
        raise UnknownError  # a beam search reads each row's cache from another row
    if step.has(6):
        _require_presents(step)
    # Query, key, value, padding mask, bias of the scores, past key and past value.
    operands = {0: "b", 1: "b", 2: "b", 4: _mask_labels(step, 4), 5: _bias_labels(step, 5), 6: "b", 7: "b"}
    return step.carry_each(operands, "b", "b", "b")


@axis_rule("GroupQueryAttention", MICROSOFT)
def group_query_attention(step: Step) -> list[Value]:
    _require_presents(step)
    # Query, key, value, past key, past value, lengths, positions and bias of the scores.
    operands = {0: "b", 1: "b", 2: "b", 3: "b", 4: "b", 5: "b", 9: "b", 10: _bias_labels(step, 10)}
    return step.carry_each(operands, "b", "b", "b")


@axis_rule("RotaryEmbedding")
def rotary_embedding(step: Step) -> Value:
    data = "bht" if step.rank(0) == 4 else "bt"
    return step.carry({0: data, 3: "bt"} if step.has(3) else {0: data, 1: "bt", 2: "bt"}, data)


@axis_rule("RotaryEmbedding", MICROSOFT)
def fused_rotary_embedding(step: Step) -> Value:
    """Each token is rotated by its own position. Given a single position, every row counts on from there."""
    if step.get("is_packed_batching"):
        raise UnknownError
    if step.rank(1) < 2:
        return step.carry({0: "b"}, "b")
    data = "bht" if step.rank(0) == 4 else "bt"
    return step.carry({0: data, 1: "bt"}, data)


@axis_rule("EmbedLayerNormalization QEmbedLayerNormalization", MICROSOFT)
def embed(step: Step) -> list[Value]:
    operands = {0: "b", 1: "b", 7: "b"}  # ids, segment ids and mask
    if step.node.op_type == "EmbedLayerNormalization":
        operands[8] = "b"  # positions
    return step.carry_each(operands, "b", "b", "b")
