"""Shows a fault of the kind padding_sensitive in model.onnx. Needs only numpy and the runtime.

python repro.py            exits 1 while the fault shows
"""

import io
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
HERE = Path(__file__).resolve().parent
MODEL = str(HERE / "model.onnx")
KIND = 'padding_sensitive'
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
    if exceeds(expected, got, *[2e-05, 0.0002]):
        gaps = np.abs(expected.astype(float) - got)
        return f"values that are off by {gaps[np.isfinite(gaps)].max():.3g}"
    return "NaN or infinity" if or_not_finite and (np.isfinite(expected) != np.isfinite(got)).any() else None


def alone_and_padded(span, way, feed):
    """The first sample without its last third, and the same with padding in place of that third."""
    whole = feed | {name: feed[name].take([0], axis) for name, axis in way.batch_axes.items() if name in feed}
    whole |= {name: whole[name].take([], axis) for name, axis in span.caches.items() if name not in span.padded}
    name, axis = next(iter(span.padded.items()))
    length = whole[name].shape[axis]
    extra = max(1, length // 3)

    def with_padding(count, kept=length - extra):

        def pad(array, axis, value, kept=kept):
            widths = np.zeros((array.ndim, 2), int)
            widths[axis, 0 if way.in_front else 1] = count
            return np.pad(array.take(range(kept), axis), widths, constant_values=value)
        made = dict(whole)
        for name, axis in span.padded.items():
            is_ids = whole[name].dtype.kind in 'iu' and whole[name].max(initial=0) > 1
            made[name] = pad(whole[name], axis, way.pad_id if is_ids else 0)
        for name, axis in span.masks.items():
            new = whole[name].shape[axis] - length if span.padded.keys() & span.caches.keys() else 0
            made[name] = pad(np.full_like(whole[name], way.real), axis, way.hidden, kept + new)
        for name, axis in span.positions.items():
            places = np.indices(whole[name].shape)[axis].astype(whole[name].dtype)
            made[name] = pad(places, axis, 0) if way.in_front and places.ndim > 1 else places.take(range(kept + count), axis)
        made |= {name: np.minimum(made[name], length - extra - 1) for name in span.pointers}
        return made | {name: np.full_like(whole[name], kept) for name in span.lengths}
    padded = with_padding(extra)
    if way.has_long_row:
        long = with_padding(0, length)
        padded |= {name: np.concatenate([padded[name], long[name]], axis) for name, axis in way.batch_axes.items()}
    return (with_padding(0), padded)


def corner(long, shape, at_end):
    """The part of a result that belongs to the shorter input."""
    ends = zip(long.shape, shape, strict=True)
    return np.asarray(long[tuple((slice(size - part, None) if at_end else slice(part) for size, part in ends))])


def fault():
    """Run the start of the first sample alone, and again with masked padding."""
    span = SimpleNamespace(**{'padded': {'input_ids': 1},
         'masks': {'attention_mask': 1},
         'lengths': [],
         'positions': {},
         'pointers': [],
         'caches': {},
         'marks': [(1, 0)],
         'pad_ids': [0],
         'is_text': True,
         'guessed_mask': None,
         'counts_from_cache': False})
    way = SimpleNamespace(**{'batch_axes': {'input_ids': 0, 'attention_mask': 0},
         'in_front': False,
         'real': 1,
         'hidden': 0,
         'pad_id': 0,
         'has_long_row': False})
    output, run = 'y', load()
    alone, padded = (run(feed)[output] for feed in alone_and_padded(span, way, read_feed()))
    if how := difference(alone, corner(padded, alone.shape, way.in_front), or_not_finite=True):
        return f"with masked padding, {output} has {how}"


if __name__ == "__main__":
    try:
        seen = fault()
    except Exception as error:
        print(f"another fault than {KIND}: {error}")
        sys.exit(2)
    print(f"REPRODUCED: {KIND}\n{seen}" if seen else "passed")
    sys.exit(1 if seen else 0)
