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
_SHARD_LETTERS = 2


class Extent(NamedTuple):
    location: str
    offset: int
    length: int | None


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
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
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in extent._asdict().items():
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))


def byte_size(tensor: onnx.TensorProto) -> int:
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
    """The file of each location, in the order of first use."""
    locations = (extent_of(tensor).location for tensor in tensors_in(model) if is_external(tensor))
    return {name: path if name == OWN_FILE else path.parent / name_on_disk(name) for name in dict.fromkeys(locations)}


def check_external_data(model: onnx.ModelProto, path: Path) -> None:
    sizes: dict[str, int] = {}
    for tensor in filter(is_external, tensors_in(model)):
        try:
            location, offset, length = extent_of(tensor)
        except ValueError:
            raise InputError(f"{path}: the offset or length of {tensor.name!r} is no number. Export again.") from None
        if location not in sizes:
            sizes[location] = (path if location == OWN_FILE else _data_file(path, location)).stat().st_size
        if (end := offset + (length or 0)) > sizes[location]:
            raise InputError(
                f"{path}: its weights file {location!r} is cut off. It has {sizes[location]:,} bytes, and "
                f"{tensor.name!r} ends at {end:,}. Copy or download it again."
            )


def lies_beside(file: Path, model: Path) -> bool:
    """Whether a file is under the folder of the model, or of what the model links to. Runtimes demand it."""
    homes = (Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent)
    return any(Path(os.path.realpath(file)).is_relative_to(home) for home in homes)


def _cache_of(link: Path) -> Path | None:
    """DVC and git-annex spread their files over subfolders that are named by the first letters of a hash."""
    real = Path(os.path.realpath(link))
    caches = (folder for folder in real.parents if folder.name != real.name and len(folder.name) != _SHARD_LETTERS)
    return next(caches, None) if link.is_symlink() else None


def _data_file(model: Path, location: str) -> Path:
    if not isinstance(location, str):  # protobuf hands back bytes for a string that is not UTF-8
        raise InputError(f"{model} is damaged: the name {location!r} is not UTF-8. Export it again.")
    file, title = model.parent / name_on_disk(location), f"{model}: its weights file {location!r}"
    written = PureWindowsPath(location)
    malformed = "\0" in location or written.anchor or ".." in written.parts
    if malformed or not (lies_beside(file, model) or (model.is_symlink() and _cache_of(file) == _cache_of(model))):
        raise InputError(
            f"{title} is outside the model's folder, so it was not read. "
            "Put the file itself beside the model, under a plain name."
        )
    if not os.path.isfile(file):
        raise InputError(f"{title} is missing. Put it beside the model.")
    refuse_lfs_pointer(file, title)
    return file
