"""Follows an axis through a model, and holds what is claimed against plain ONNX Runtime."""

import numpy as np
import onnx

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.axes import Fate, follow_axis
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import read_inputs
from hypothesis_onnx.shapes.sizes import evaluate, substitute, variable


class Followed:
    """A model with its analysis, along whose dims the rows can be followed."""

    def __init__(self, model):
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        normalise(self.model, "m.onnx")
        self.graph, self.inputs = Graph(self.model), read_inputs(self.model, "m.onnx")
        self.analysis = analyse(self.graph, self.inputs)

    def axes(self, dims):
        """The first axis of each input that has one of these dims."""
        found = {}
        for port in self.inputs:
            for position, size in enumerate(port.shape):
                if size in dims:
                    found.setdefault(port.name, position)
        return found

    def flow(self, dim, *tied):
        ties = dict.fromkeys(tied, variable(dim))
        axes = self.axes([dim, *tied])
        return follow_axis(self.graph, self.analysis, axes, variable(dim), lambda size: substitute(size, ties))


def _rows_first(output, place, point, count):
    """The output with a new first axis for the rows."""
    array = np.array(output, object) if isinstance(output, list) else output
    outer, inner = evaluate(place.outer, point), evaluate(place.inner, point)
    before, after = array.shape[: place.axis], array.shape[place.axis + 1 :]
    assert array.shape[place.axis] == outer * count * inner, f"{array.shape} has no {place} at {point}"
    return np.moveaxis(array.reshape(*before, outer, count, inner, *after), place.axis + 1, 0)


def _are_close(first, second):
    if isinstance(first, list):
        return len(first) == len(second) and all(map(_are_close, first, second))
    if not isinstance(first, np.ndarray) or first.dtype.kind != "f":
        return np.array_equal(first, second)
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)


def rows_stay_apart(flow, run, axes, point, feed, other_feed):
    """Whether each row's results stay the same when the others are changed, reordered, repeated or left out.

    None if nothing could be compared.
    """
    name, axis = next(iter(axes.items()))
    count = feed[name].shape[axis]
    expected = run(feed)
    if expected is None:
        return None

    # Rows from `count` on are those of the other feed.
    pool = {name: np.concatenate([feed[name], other_feed[name]], axis) for name, axis in axes.items()}
    own = list(range(count))
    changed = [[count + row if row == chosen else row for row in own] for chosen in own]
    verdicts = []
    for rows in [*changed, own[1:] + own[:1], own[::-1], own[-1:], own[1:], own * 2]:
        outputs = run(feed | {name: pool[name].take(rows, axis) for name, axis in axes.items()})
        if outputs is None:
            continue
        positions = [position for position, row in enumerate(rows) if row < count]
        for (name, fate), old, new in zip(flow.outputs.items(), expected, outputs, strict=True):
            if fate is Fate.UNRELATED:
                verdicts.append(_are_close(old, new))
            elif fate in (Fate.KEEPS, Fate.FOLDS):
                old = _rows_first(old, flow.places[name], point, count)
                new = _rows_first(new, flow.places[name], point, len(rows))
                verdicts.append(_are_close(old[[rows[position] for position in positions]], new[positions]))
    return all(verdicts) if verdicts else None
