"""Shows a fault of the kind batch_mixing in model.onnx. Needs only numpy and the runtime.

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
KIND = 'batch_mixing'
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


LEAST_MASK = 5000.0


def exceeds(left, right, absolute, relative):
    """Whether two results of one shape differ by more than rounding. NaN and infinity are left aside."""
    if left.dtype.kind in 'biuO':
        return not np.array_equal(left, right)
    with np.errstate(all='ignore'):
        left, right = (left.astype(np.float64), right.astype(np.float64))
        gaps, sizes = (np.abs(left - right), np.abs(left))
    is_mask = (sizes >= LEAST_MASK) & ((left < 0) | (gaps == 0))
    scale = np.maximum(sizes, sizes[np.isfinite(sizes) & ~is_mask].max(initial=0))
    return bool((np.isfinite(gaps) & (gaps > absolute + relative * scale)).any())


def difference(expected, got, or_not_finite=False):
    """How two results differ, if they do by more than rounding."""
    if expected.shape != got.shape:
        return f"{list(got.shape)} in place of {list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(expected, got) else "other values"
    if exceeds(expected, got, *[1e-05, 0.0001]):
        gaps = np.abs(expected.astype(float) - got)
        return f"values that are off by {gaps[np.isfinite(gaps)].max():.3g}"
    return "NaN or infinity" if or_not_finite and (np.isfinite(expected) != np.isfinite(got)).any() else None


def with_rows(feed, axes, rows):

    def take(value, axis):
        if isinstance(value, list):
            return [take(item, axis) for item in value]
        return value.take(rows, axis) if isinstance(value, np.ndarray) else value
    return {name: take(value, axes[name]) if name in axes else value for name, value in feed.items()}


def with_a_quiet_row(feed, axes, quiet):
    """A floor that follows the loudest row shows only in a silent one, and a shared mask only beside a short one."""
    made = feed | {name: feed[name].copy() for name in quiet}
    for name, manner in quiet.items():
        row = np.moveaxis(made[name], axes[name], 0)[0]
        row[..., (row.shape[-1] + 1) // 2 if manner == 'short' else 0:] = 0
    return made


def fault():
    """Fill the batch with copies of one sample. Each row must be what that sample got among its neighbours."""
    output, output_axis = 'y', 0
    input_axes = {'x': 0}
    feed, run = read_feed(), load()
    result = run(feed)[output]
    input_axes = {name: axis for name, axis in input_axes.items() if feed[name] is not None}
    firsts = {name: feed[name][0] if isinstance(feed[name], list) else feed[name] for name in input_axes}
    size = max(np.shape(firsts[name])[axis] for name, axis in input_axes.items())
    for row in range(size if size > 1 else 0):
        copies = run(with_rows(feed, input_axes, [row] * size))[output]
        if how := difference(result.take([row] * size, output_axis), copies):
            return f"in a batch of copies of row {row}, {output} has {how}"


if __name__ == "__main__":
    try:
        seen = fault()
    except Exception as error:
        print(f"another fault than {KIND}: {error}")
        sys.exit(2)
    print(f"REPRODUCED: {KIND}\n{seen}" if seen else "passed")
    sys.exit(1 if seen else 0)
