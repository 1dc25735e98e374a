"""Shows a fault of the kind error in model.onnx. Needs only numpy and the runtime.

python repro.py            exits 1 while the fault shows
python repro.py passing    runs the nearest input that passes
"""

import io
import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
HERE = Path(__file__).resolve().parent
MODEL = str(HERE / "model.onnx")
KIND = 'error'
INPUTS = HERE / ("passing" if "passing" in sys.argv[1:] else "test_data_set_0")


def load(optimise=True, model=MODEL):
    """A function from a feed to the outputs by name."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed)))


def read_tensor(path):
    """The name and the array in a TensorProto. The environment of a GPU often has no onnx to read it."""
    content, fields = path.read_bytes(), {}
    stream = io.BytesIO(content)

    def varint():
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + (varint() << 7)

    while stream.tell() < len(content):
        key, value = varint(), varint()
        fields.setdefault(key >> 3, []).append(stream.read(value) if key & 7 else value)
    name, shape, (element,), raw = fields[8][0].decode(), fields.get(1, []), fields[2], b"".join(fields.get(9, []))
    if element == 8:
        return name, np.array([text.decode() for text in fields.get(6, [])], object).reshape(shape)
    dtype = [None, "f4", "u1", "i1", "u2", "i2", "i4", "i8", None, "?", "f2", "f8", "u4", "u8", "c8", "c16"][element]
    return name, np.frombuffer(raw, "<" + dtype).reshape(shape)


def read_feed():
    if not INPUTS.is_dir():
        print(f"this case has no folder {INPUTS.name}")
        sys.exit(2)
    return dict(map(read_tensor, INPUTS.glob("input_*.pb")))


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
