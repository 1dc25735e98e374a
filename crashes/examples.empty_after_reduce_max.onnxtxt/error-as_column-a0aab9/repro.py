"""Shows a fault of the kind error in model.onnx. Needs only onnx, numpy and the runtime.

python repro.py            exits 1 while the fault shows
python repro.py passing    runs the nearest input that passes
"""

import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
HERE = Path(__file__).resolve().parent
MODEL = str(HERE / "model.onnx")
KIND = 'error'
INPUTS = HERE / ("passing" if "passing" in sys.argv[1:] else "test_data_set_0")


def load(optimise=True):
    """A function from a feed to the outputs by name."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(MODEL, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed)))


def read_feed():
    import onnx
    from onnx import numpy_helper

    if not INPUTS.is_dir():
        print(f"this case has no folder {INPUTS.name}")
        sys.exit(2)
    tensors = map(onnx.load_tensor, INPUTS.glob("input_*.pb"))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def fault():
    run, feed = load(), read_feed()
    try:
        run(feed)
    except Exception as error:
        return str(error)


if __name__ == "__main__":
    try:
        seen = fault()
    except Exception as error:
        print(f"another fault than {KIND}: {error}")
        sys.exit(2)
    print(f"REPRODUCED: {KIND}\n{seen}" if seen else "passed")
    sys.exit(1 if seen else 0)
