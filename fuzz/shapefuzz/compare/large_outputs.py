"""Chooses what to compare of outputs that are too large to fetch whole, such as the logits of a long text.

An output is thinned along one axis that is neither the batch nor a sequence. So every sample and every step is still
compared, at evenly spaced columns.
"""

from collections.abc import Collection

import numpy as np

from hypothesis_onnx.model.signature import Port
from shapefuzz.compare.run import Run
from shapefuzz.runtime.worker.thinning import Thinning

# A thinned run returns about this much.
_THINNED_BYTES = 8 * 2**20
_LEAST_COLUMNS = 2
# For finding a node: enough of each inner value to tell whether it is wrong, at any size of the input.
FOR_TRACES = Thinning({}, every_axis=16)


def thinning_for(run: Run, growth: float = 1, whole: Collection[str] = ()) -> Thinning | None:
    """Return the axis and the number of columns to keep of each large output, or None if all can be fetched whole.

    `growth` is how many times as large they get in the runs that a check derives. The outputs in `whole` are not
    thinned, since they are fed back.
    """
    sizes = {}
    for port in run.variant.outputs:
        value = run.outcome.outputs[port.name]
        if value.shape is not None:
            sizes[port] = value.nbytes * (1 if port.name in whole else growth)
    if sum(sizes.values()) <= run.variant.runner.data_room:
        return None

    share = _THINNED_BYTES / sum(sizes.values())
    outputs = {}
    for port in sizes:
        shape = run.outcome.outputs[port.name].shape or ()
        axis = max(_column_axes(run, port, shape), key=shape.__getitem__, default=None)
        is_large = sizes[port] > _THINNED_BYTES / len(sizes)
        if axis is not None and is_large and port.name not in whole:
            outputs[port.name] = axis, max(_LEAST_COLUMNS, int(shape[axis] * share))
    return Thinning(outputs)


def _column_axes(run: Run, port: Port, shape: tuple[int, ...]) -> list[int]:
    """The axes of an output that hold neither the samples nor the steps of a sequence.

    Only such an axis can be thinned, since the checks line results up by sample and by step.
    """
    semantics = run.variant.semantics
    axes = set(range(len(shape)))
    if batch := semantics.batch:
        rows = {np.shape(run.feed[name])[axis] for name, axis in batch.axes.items() if np.ndim(run.feed[name])}
        if port.name in batch.layouts:
            axes.discard(batch.layouts[port.name].axis)
        else:
            axes -= {axis for axis in axes if shape[axis] in rows}
    if semantics.state or semantics.padded_axes:  # any axis that varies may follow the sequence
        axes &= {axis for axis, declared in enumerate(port.shape or ()) if isinstance(declared, int)}
        lengths = {np.shape(run.feed[name])[-1] for along in semantics.padded_axes for name in along.masks}
        axes -= {axis for axis in axes if shape[axis] in lengths}
    return sorted(axes)
