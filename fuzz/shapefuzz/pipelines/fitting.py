"""Whether an output fits an input, going by what the two files declare."""

import dataclasses
from pathlib import PurePath

from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.semantics import links
from shapefuzz.core.pipelines import Aspect
from shapefuzz.pipelines.parts import Part


def misfit_aspect(returned: Port, taken: Port) -> Aspect | None:
    """Return the way in which an output's declaration contradicts an input's, or None if it does not.

    The same fixed sizes on other axes, as in [batch, 80, time] and [batch, time, 80], are a misfit of layout.
    """
    if returned.element_type != taken.element_type:
        return Aspect.TYPE
    if returned.shape is None or taken.shape is None:
        return None
    if len(returned.shape) != len(taken.shape):
        return Aspect.RANK
    pairs = list(zip(returned.shape, taken.shape, strict=True))
    has_other_size = any(isinstance(wanted, int) and given != wanted for given, wanted in pairs)
    if has_other_size and _fixed_sizes(returned.shape) == _fixed_sizes(taken.shape):
        return Aspect.LAYOUT
    return None if taken.takes(returned.shape) else Aspect.SIZE


def _fixed_sizes(shape: tuple[Declared, ...]) -> list[int]:
    return sorted(size for size in shape if isinstance(size, int))


def one_frame(file: str, returned: Port, taken: Port) -> Port | None:
    """Return the port of one frame of an output, if this file is a transducer's joiner that takes it frame by frame.

    For an encoder's [batch, time, 512] that is [batch, 512] or [batch, 1, 512], as the input `taken` demands.
    """
    is_joiner = links.read_file_name(PurePath(file).stem).role == "joiner"
    if not is_joiner or returned.shape is None or taken.shape is None or len(returned.shape) != 3:
        return None
    batch, _, width = returned.shape
    if len(taken.shape) == 2:
        return dataclasses.replace(returned, shape=(batch, width))
    if len(taken.shape) == 3 and taken.shape[1] == 1:
        return dataclasses.replace(returned, shape=(batch, 1, width))
    return None


def link_misfit(target: Part, returned: Port, taken: Port) -> Aspect | None:
    """`misfit_aspect`, for the output as the caller passes it on."""
    return misfit_aspect(one_frame(target.path.name, returned, taken) or returned, taken)
