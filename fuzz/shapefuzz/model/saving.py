"""Writes an edited copy of the user's model to a file, with its weights and the user's node names."""

import contextlib
import os
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

import onnx

from hypothesis_onnx.model.files import name_on_disk
from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.weights import Extent, byte_size, extent_of, is_external, load_into, set_extent, tensors_in
from shapefuzz.model.working import WorkingModel

# A runtime can map a large tensor into memory if it starts at a multiple of this, on every system.
_PAGE_ALIGNMENT = 2**16
# Smaller tensors only need to be aligned for vector instructions.
_VECTOR_ALIGNMENT = 64
_COPIED_AT_ONCE = 2**24


def weights_file(path: Path) -> Path:
    """Return the file beside a saved model that holds the weights which are not embedded."""
    return path.with_name(f"{path.name}.data")


def save_model(
    edited: onnx.ModelProto, working: WorkingModel, path: Path, most_embedded_bytes: float
) -> onnx.ModelProto:
    """Write a model that was made from the working copy, whole or not at all. Returns the model as it was written.

    The working copy leaves its weights on disk. They are embedded until they add up to `most_embedded_bytes`, and the
    rest go to `weights_file(path)`. Raises OSError if a file cannot be written, and InputError if the user's files
    have changed since they were opened.
    """
    model = deepcopy(edited)
    _restore_node_names(model, working)
    not_embedded = _embed_weights(model, working.folder, most_embedded_bytes)
    weights = weights_file(path)
    # The model is put in place last, so that it never points to weights that are missing.
    files = [weights, path] if not_embedded else [path]
    drafts = {file: file.with_name(f".{file.name}.{os.getpid()}") for file in files}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not_embedded:
            _copy_weights(not_embedded, working.folder, drafts[weights], weights.name)
        drafts[path].write_bytes(model.SerializeToString())
        working.require_unchanged()
        for file, draft in drafts.items():
            draft.replace(file)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
    return model


def _restore_node_names(model: onnx.ModelProto, working: WorkingModel) -> None:
    """Give each node the user's name for it, unless its graph has that name already. A runtime refuses duplicates."""
    for graph in graphs_in(model.graph):
        taken = {node.name for node in graph.node}
        for node in graph.node:
            name = working.user_name(node.name)
            if name not in taken:
                node.name = name
                taken.add(name)


def _embed_weights(model: onnx.ModelProto, folder: Path, most_bytes: float) -> list[onnx.TensorProto]:
    """Load external weights into the model while they fit. Returns those that did not."""
    left_out = []
    total = 0
    for tensor in filter(is_external, tensors_in(model)):
        total += byte_size(tensor)
        if total <= most_bytes:
            load_into(tensor, folder)
        else:
            left_out.append(tensor)
    return left_out


def _copy_weights(tensors: Iterable[onnx.TensorProto], folder: Path, file: Path, location: str) -> None:
    """Copy the tensors' bytes into one file, a block at a time, and point the tensors to `location`."""
    with file.open("wb") as target:
        for tensor in tensors:
            extent, length = extent_of(tensor), byte_size(tensor)
            alignment = _PAGE_ALIGNMENT if length >= _PAGE_ALIGNMENT else _VECTOR_ALIGNMENT
            target.write(bytes(-target.tell() % alignment))
            set_extent(tensor, Extent(location, target.tell(), length))
            with (folder / name_on_disk(extent.location)).open("rb") as source:
                source.seek(extent.offset)
                for start in range(0, length, _COPIED_AT_ONCE):
                    target.write(source.read(min(_COPIED_AT_ONCE, length - start)))
