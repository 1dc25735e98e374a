"""Writes a mended model with its weights, whole or not at all, and never over the files that it came from."""

import contextlib
import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.files import name_on_disk
from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.loading import is_text_model
from hypothesis_onnx.model.weights import Extent, byte_size, extent_of, is_external, load_into, set_extent, tensors_in
from shapefuzz.model.variant import Variant

# A runtime can map a tensor that starts at a multiple of this, on every system.
_ALIGNMENT = 2**16
_COPIED_AT_ONCE = 2**24


def weights_file(output: Path) -> Path:
    return output.with_name(f"{output.name}.data")


def require_free(output: Path, kept: Iterable[Path]) -> None:
    if is_text_model(output) or (output.exists() and not output.is_file()):
        raise InputError(f"--output {output} cannot hold a binary model. Name a file that ends in .onnx.")
    for file in kept:
        for written in (output, weights_file(output)):
            if written.exists() and file.exists() and written.samefile(file):
                raise InputError(f"--output {output} would overwrite {file}, which must stay. Name another file.")


def write_model(mended: Variant, output: Path) -> None:
    """Weights that were in files of their own go into one beside the output."""
    model, working = deepcopy(mended.model), mended.working
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        node.name = working.user_name(node.name)
    tensors = list(filter(is_external, tensors_in(model)))
    files = [weights_file(output)] * bool(working.weight_files) + [output]
    drafts = [file.with_name(f".{file.name}.{os.getpid()}") for file in files]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with drafts[0].open("wb") as first:
            for tensor in tensors:
                if working.weight_files:
                    _copy(tensor, working.folder, first, files[0].name)
                else:
                    load_into(tensor, working.folder)
        drafts[-1].write_bytes(model.SerializeToString())
        working.require_unchanged()
        for draft, file in zip(drafts, files, strict=True):
            draft.replace(file)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Name another file with --output.") from None
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


def _copy(tensor: onnx.TensorProto, folder: Path, to: BinaryIO, location: str) -> None:
    extent, length = extent_of(tensor), byte_size(tensor)
    to.write(bytes(-to.tell() % (_ALIGNMENT if length >= _ALIGNMENT else 64)))
    set_extent(tensor, Extent(location, to.tell(), length))
    with (folder / name_on_disk(extent.location)).open("rb") as source:
        source.seek(extent.offset)
        for start in range(0, length, _COPIED_AT_ONCE):
            to.write(source.read(min(_COPIED_AT_ONCE, length - start)))
