"""Holds the links that a config states against the files that they name."""

from collections.abc import Callable
from pathlib import Path

from hypothesis_onnx.errors import InputError, listing, suggestion
from shapefuzz.core.pipelines import StatedLink
from shapefuzz.pipelines.fitting import link_misfit
from shapefuzz.pipelines.parts import Part, is_plain_tensor
from shapefuzz.reports import pipelines as words


def require_sound(link: StatedLink, read: Callable[[Path], Part]) -> None:
    """Raise InputError unless both ends of a stated link exist and fit each other."""
    target = _part(link, link.target, read)
    if link.input not in target.inputs:
        raise _no_such(link, target, "input", link.input, list(target.inputs))
    if link.source is None:
        return
    source = _part(link, link.source, read)
    if source is target:
        raise InputError(f"{link.place}: a link joins two files. A file's own cache or state needs none. Remove it.")
    returned = source.outputs.get(link.output) or source.inputs.get(link.output)
    if returned is None:
        raise _no_such(link, source, "output", link.output, list(source.outputs))
    taken = target.inputs[link.input]
    if not is_plain_tensor(returned) or not is_plain_tensor(taken):
        raise InputError(f"{link.place}: only tensors can be linked, and these are {returned} and {taken}. Remove it.")
    if aspect := link_misfit(target, returned, taken):
        ends = words.two_ends(source.path.name, returned, target.path.name, taken)
        raise InputError(f"{link.place}: the two differ in {words.ASPECTS[aspect]}: {ends}. Correct the link.")


def _part(link: StatedLink, path: Path, read: Callable[[Path], Part]) -> Part:
    """Read a file that a stated link names. Raises InputError if it does not exist."""
    if not path.is_file():
        others = [other.name for other in path.parent.glob("*.onnx*")]
        raise InputError(f"{link.place}: {path} does not exist.{suggestion(path.name, others) or ' Check the path.'}")
    return read(path)


def _no_such(link: StatedLink, part: Part, noun: str, name: str, existing: list[str]) -> InputError:
    way_out = suggestion(name, existing) or " Use one of those."
    return InputError(
        f"{link.place}: {part.path.name} has no {noun} {name!r}; its {noun}s are {listing(existing)}.{way_out}"
    )
