"""Fourier transforms, and the window functions and mel weights that go with them."""

from onnx import TensorProto

from hypothesis_onnx.ops.table import rule
from hypothesis_onnx.ops.values import SIZE
from hypothesis_onnx.shapes.conditions import at_least, at_most, equal, truth
from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.refusals import WindowTooLarge
from hypothesis_onnx.shapes.sizes import Size, product
from hypothesis_onnx.shapes.tensors import Tensor, replaced


@rule("HannWindow HammingWindow BlackmanWindow", takes={0: SIZE})
def window_function(node: Node, length: Tensor) -> Tensor:
    return Tensor(node.new_shape(length), node.get("output_datatype", TensorProto.FLOAT))


@rule("MelWeightMatrix", takes=dict.fromkeys(range(5), SIZE))
def mel_weights(node: Node, bins: Tensor, length: Tensor, *rates: Tensor) -> Tensor:
    """Give [length // 2 + 1, bins]. The kernel may refuse a length or rates that are not constants."""
    node.may_fail(truth(not all(tensor.is_constant for tensor in (length, *rates))))
    return Tensor((node.size(length) // 2 + 1, node.size(bins)), node.get("output_datatype", TensorProto.FLOAT))


@rule("STFT", traits=("filters signal",), takes={1: SIZE, 3: SIZE})
def stft(
    node: Node, signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    """Give [batch, frames, frequencies, 2]. The signal must be at least one frame long."""
    batch, samples, *parts = signal.dims
    frame: Size = 0
    if length:
        frame = node.size(length)
    elif window:
        frame = window.count
    hop = node.size(step)
    node.unsure_if(signal.is_empty | at_most(frame, 0) | at_most(hop, 0) | ~equal(product(parts), 1))
    node.unsure_if(truth(window and window.rank != 1))
    node.require_shape(window, frame)
    node.require(at_least(samples, frame), why=WindowTooLarge(signal.dims, (frame,)))
    frames = (samples - frame) // hop + 1
    frequencies = frame // 2 + 1 if node.get("onesided", 1) else frame
    return signal.like([batch, frames, frequencies, 2])


@rule("DFT", traits=("filters signal",), takes={1: SIZE, 2: SIZE})
def dft(node: Node, signal: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    """Transform one axis, at its own or at a given length. The last axis holds the real and any imaginary part."""
    default_axis = 1 if node.opset < 20 else -2
    place = node.axis(node.constants(axis)[0] if axis else node.get("axis", default_axis), signal.rank)
    is_halved, parts = node.get("onesided"), signal.dims[-1]
    if is_halved and node.get("inverse"):
        # It takes half of a spectrum, and gives a real signal.
        count = node.size(length) if length else 2 * (signal.dims[place] - 1)
        node.unsure_if(signal.is_empty | truth(length) & at_most(count, 0))
        node.require(equal(parts, 2))
        return signal.like([*replaced(signal.dims, place, count)[:-1], 1])
    count = node.size(length) if length else signal.dims[place]
    node.unsure_if(signal.is_empty | at_most(count, 0) | at_least(parts, 2 if is_halved else 3))
    frequencies = count // 2 + 1 if is_halved else count
    *sides, _ = replaced(signal.dims, place, frequencies)
    return signal.like([*sides, 2])
