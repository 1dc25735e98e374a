"""Finds, checks and reads tensors whose bytes are kept outside the model file."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.files import name_on_disk, refuse_lfs_pointer
from hypothesis_onnx.model.graph import bodies_in

# The location of weights that are embedded in the model's file, and were left there. No file can have this name.
OWN_FILE = "\0"
# DVC and git-annex spread their files over subfolders that are named by this many letters of a hash.
_SHARD_LETTERS = 2


class Extent(NamedTuple):
    """Where a tensor's bytes are. The length is None if the file leaves it out."""

    location: str
    offset: int
    length: int | None


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield every weight and constant, in subgraphs and functions too."""
    for body in bodies_in(model):
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
        else:
            yield from (default.t for default in body.attribute_proto if default.HasField("t"))
        for node in body.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def extent_of(tensor: onnx.TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    length = int(entries["length"]) if entries.get("length") else None
    return Extent(entries.get("location", ""), int(entries.get("offset") or 0), length)


def set_extent(tensor: onnx.TensorProto, extent: Extent) -> None:
    """Make a tensor an external one, whose bytes are at this place."""
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in extent._asdict().items():
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))


def byte_size(tensor: onnx.TensorProto) -> int:
    """Return about how many bytes a tensor takes, without reading any that are external."""
    if not is_external(tensor):
        return int(tensor.ByteSize())
    length = extent_of(tensor).length
    return length or math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def load_into(tensor: onnx.TensorProto, folder: Path) -> None:
    """Make an external tensor an ordinary one. onnx's own loader refuses the links of a model cache."""
    if is_external(tensor):
        extent = extent_of(tensor)
        with (folder / name_on_disk(extent.location)).open("rb") as file:
            file.seek(extent.offset)
            tensor.raw_data = file.read(byte_size(tensor))
        del tensor.external_data[:]
        tensor.ClearField("data_location")


def weight_files(model: onnx.ModelProto, path: Path) -> dict[str, Path]:
    """Return the file of each location, in the order of first use."""
    files = {}
    for tensor in filter(is_external, tensors_in(model)):
        location = extent_of(tensor).location
        if location not in files:
            files[location] = path if location == OWN_FILE else path.parent / name_on_disk(location)
    return files


def check_external_data(model: onnx.ModelProto, path: Path) -> None:
    """Raise InputError unless each weights file is beside the model and long enough."""
    sizes: dict[str, int] = {}
    for tensor in filter(is_external, tensors_in(model)):
        try:
            location, offset, length = extent_of(tensor)
        except ValueError:
            raise InputError(f"{path}: the offset or length of {tensor.name!r} is no number. Export again.") from None
        if location not in sizes:
            file = path if location == OWN_FILE else _data_file(path, location)
            sizes[location] = file.stat().st_size
        end = offset + (length or 0)
        if end > sizes[location]:
            raise InputError(
                f"{path}: its weights file {location!r} is cut off. It has {sizes[location]:,} bytes, and "
                f"{tensor.name!r} ends at {end:,}. Copy or download it again."
            )


def lies_beside(file: Path, model: Path) -> bool:
    """Return whether a file is under the folder of the model, or of what the model links to. Runtimes demand it."""
    homes = (Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent)
    return any(Path(os.path.realpath(file)).is_relative_to(home) for home in homes)


def _cache_of(link: Path) -> Path | None:
    """Return the root of the cache that a link points into, or None if the file is no link.

    A download cache keeps a model and its weights as links into one store. Weights from that same store may be read.
    """
    if not link.is_symlink():
        return None
    real = Path(os.path.realpath(link))
    for folder in real.parents:
        # git-annex also wraps each file in a folder of the same name.
        if folder.name != real.name and len(folder.name) != _SHARD_LETTERS:
            return folder
    return None


def _may_be_read(location: str, file: Path, model: Path) -> bool:
    """Return whether a weights file belongs to the model. A model must not make us read any file that it names."""
    written = PureWindowsPath(location)  # which knows both kinds of separator, and drives
    if "\0" in location or written.anchor or ".." in written.parts:
        return False
    return lies_beside(file, model) or (model.is_symlink() and _cache_of(file) == _cache_of(model))


def _data_file(model: Path, location: str) -> Path:
    """Return the file that a location names. Raises InputError if it is missing or must not be read."""
    if not isinstance(location, str):  # protobuf hands back bytes for a string that is not UTF-8
        raise InputError(f"{model} is damaged: the name {location!r} is not UTF-8. Export it again.")
    file = model.parent / name_on_disk(location)
    title = f"{model}: its weights file {location!r}"
    if not _may_be_read(location, file, model):
        raise InputError(
            f"{title} is outside the model's folder, so it was not read. "
            "Put the file itself beside the model, under a plain name."
        )
    if not os.path.isfile(file):
        raise InputError(f"{title} is missing. Put it beside the model.")
    refuse_lfs_pointer(file, title)
    return file
