"""A light model is the whole model, once the weights that it refers to are read."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from hypothesis_onnx import InputError
from hypothesis_onnx.model.loading import read_model
from hypothesis_onnx.model.skimming import SMALLEST_LEFT_ON_DISK
from hypothesis_onnx.model.weights import extent_of, is_external, tensors_in
from support.building import build_from_parts

COUNT = SMALLEST_LEFT_ON_DISK


def constant(name, first):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.arange(first, first + COUNT)))


def with_weights_everywhere():
    model = build_from_parts("bool x", "y = Identity(x)", raw=(COUNT,), small=(4,))
    model.doc_string = "long, and no weight " * COUNT
    for kind in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64):
        model.graph.initializer.append(helper.make_tensor(f"listed_{kind}", kind, [COUNT], range(COUNT)))
    branch = helper.make_graph([constant("inner", 1)], "branch", [], [])
    model.graph.node.extend([constant("outer", 2), helper.make_node("If", ["x"], [], then_branch=branch)])
    model.functions.append(helper.make_function("local", "f", [], ["held"], [constant("held", 3)], []))
    return model


def test_large_weights_are_referred_to_wherever_they_stand(tmp_path):
    whole = with_weights_everywhere()
    (path := tmp_path / "m.onnx").write_bytes(content := whole.SerializeToString())
    light = read_model(path, light=True)
    assert [tensor.name for tensor in tensors_in(light) if not is_external(tensor)] == ["small", "listed_7"]
    assert sum(map(is_external, tensors_in(light))) == 6
    for ours, theirs in zip(tensors_in(light), tensors_in(whole), strict=True):
        if is_external(ours):
            _, offset, length = extent_of(ours)
            assert content[offset : offset + length] == numpy_helper.to_array(theirs).tobytes()
            assert (ours.name, ours.dims, ours.data_type) == (theirs.name, theirs.dims, theirs.data_type)
            ours.CopyFrom(theirs)
    assert light == whole == read_model(path)


@pytest.mark.parametrize("share", [0.2, 0.6, 0.999])
def test_a_file_that_ends_inside_a_weight_is_cut_off(tmp_path, share):
    content = with_weights_everywhere().SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(InputError, match="cut off"):
        read_model(path, light=True)
