"""Shows a fault of the kind step_mismatch in model.onnx. Needs only numpy and the runtime.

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
KIND = 'step_mismatch'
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


def call_for(stream, feed, start, end, before=None):
    """The inputs for the steps from start to end, with masks and positions to match the cache."""
    call = feed | {name: feed[name].take(range(start, end), axis, mode='wrap') for name, axis in stream.cut.items()}
    past = max([0, *(feed[name].shape[axis] for name, axis in stream.caches.items())])
    first = start + (past if before is None else before)
    for name, real in stream.masks.items():
        shape = (*feed[name].shape[:-1], past + end - start) if name in stream.totals else call[name].shape
        call[name] = np.full(shape, real, feed[name].dtype)
    for name in stream.positions:
        places = np.indices(call[name].shape)[stream.cut[name]]
        call[name] = (first + places).astype(feed[name].dtype)
    call |= {name: np.full_like(feed[name], first) for name in stream.counters}
    return call | {name: np.full_like(feed[name], reads == (first > 0)) for name, reads in stream.switches.items()}


def in_pieces(stream, feed, pairs, ends, run):
    calls = []
    before = max([0, *(feed[name].shape[axis] for name, axis in stream.caches.items())])
    for start, end in zip([0, *ends], ends, strict=False):
        call = call_for(stream, feed, start, end, before)
        results = run(call)
        calls.append((call, results))
        passed = {name: results[output] for name, output in pairs.items() if results[output].size}
        for name in passed.keys() & stream.appended:
            passed[name] = np.concatenate([feed[name], passed[name]], stream.caches[name])
        feed = feed | passed
    return calls


def piece_ends(stream, feed, manner):
    """A third piece shows a cache that forgets, and several steps in it show a mask that ignores the cache."""
    name, axis = next(iter(stream.cut.items()))
    count = max(2, feed[name].shape[axis] // stream.hop)
    early = (count - 1) // 2
    ends = {'mixed': (early, early + 1), 'steps': (count - 2, count - 1), 'thirds': (count // 3, 2 * count // 3)}
    return [end * stream.hop for end in sorted({*ends.get(manner, [count // 2]), count} - {0})]


def at_start(stream, feed, pairs, is_empty):
    """The feed with nothing yet in its states, and unless the model refuses that, in its caches."""
    states = {name: np.zeros_like(feed[name]) for name in pairs if name not in stream.caches}
    return feed | states | {name: feed[name].take([], axis) for name, axis in stream.caches.items() if is_empty}


def fault():
    """Feed the input whole, and then in pieces with what each call returns passed on to the next."""
    stream = SimpleNamespace(**{'cut': {'input_ids': 1},
         'pairings': [{}],
         'caches': {},
         'appended': [],
         'masks': {},
         'totals': [],
         'positions': [],
         'counters': [],
         'switches': {},
         'hop': 1,
         'is_decoder': True,
         'unclear': None,
         'single_step': None})
    output, axis, pairs = 'h', 1, {}
    feed, run = at_start(stream, read_feed(), pairs, True), load()
    ends = piece_ends(stream, feed, 'mixed')
    whole = run(call_for(stream, feed, 0, ends[-1]))[output]
    parts = [results[output] for _, results in in_pieces(stream, feed, pairs, ends, run)]
    if how := difference(whole, parts[-1] if axis is None else np.concatenate(parts, axis), or_not_finite=True):
        return f"fed in pieces that end at {ends}, {output} has {how}"


if __name__ == "__main__":
    try:
        seen = fault()
    except Exception as error:
        print(f"another fault than {KIND}: {error}")
        sys.exit(2)
    print(f"REPRODUCED: {KIND}\n{seen}" if seen else "passed")
    sys.exit(1 if seen else 0)
