"""What only a model of real size shows: tables that lie in a weights file, and cases that cost too much."""

import numpy as np
import onnx
import pytest

from support.building import build, save
from support.trying import try_by_default, try_model

POSITIONS = """g (float[1, n, 2] x) => (float[1, n, 2] y) {
    length = Shape <start = 1, end = 2> (x)  ids = Slice(position_ids, $[0], length, $[1])
    places = Gather($(ROWS, 2), ids)  y = Add(x, places)
}"""


def with_position_ids(rows):
    model = build(POSITIONS.replace("ROWS", str(rows)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(rows)[None], "position_ids"))
    return model


@pytest.mark.parametrize(("rows", "is_external"), [(512, True), (4096, False)], ids=["weights file", "large table"])
def test_a_table_of_indices_is_followed_wherever_it_is_stored(tmp_path, rows, is_external):
    path = tmp_path / "model.onnx"
    onnx.save(with_position_ids(rows), path, save_as_external_data=is_external, location="model.onnx.data")
    envelope = try_model(tmp_path, path, max_cases=30, reduce_time=0).report.envelope
    assert (envelope.formula, envelope.basis) == (f"n <= {rows}", "proved")


def test_a_costly_model_is_still_tried_on_a_picture_of_the_usual_size(tmp_path):
    layers = "  ".join(f"v{i + 1} = Conv <pads = [1, 1, 1, 1]> (v{i}, $(64, 64, 3, 3))" for i in range(16))
    text = f"g (float[1, 3, height, width] x) => (v16) {{ v0 = Conv(x, $(64, 3, 1, 1))  {layers} }}"
    checks = try_by_default(tmp_path, save(tmp_path / "model.onnx", text)).report.checks
    assert min(checks["nonfinite"].up_to.values()) >= 224
    assert min(checks["optimizer_mismatch"].up_to.values()) >= 65
