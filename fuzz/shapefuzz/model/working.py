"""The working copy of a user's model: uniquely named, and light, since its weights stay on disk."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.loading import TEXT_SUFFIXES, read_model
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.weights import Extent, byte_size, extent_of, is_external, set_extent, tensors_in
from shapefuzz.model.relaxing import relax

# Smaller tensors stay inside the copy, where shape inference can read them.
_SMALLEST_SPILLED = 16 * 1024
_ALIGNMENT = 4096


@dataclass
class WorkingModel:
    path: Path
    graph: Graph
    # Where the copy's external weights are.
    folder: Path
    # The user's name for each node whose name had to be made unique.
    user_names: dict[str, str]
    # Whether a runtime can be given the user's file itself.
    runs_as_given: bool
    weight_files: tuple[Path, ...]
    weight_bytes: int
    # The size that each dim had before --relax made it dynamic.
    relaxed: dict[str, int]
    _digest: Future[str] | None = None

    def user_name(self, node: str) -> str:
        return self.user_names.get(node, node)

    def describe(self, node: str) -> str:
        return f"{self.graph.nodes[node].op_type} {self.user_name(node)!r}"

    def branch_of(self, node: str) -> str | None:
        return "/".join(f"{self.user_name(holder)}/{held}" for holder, held in self.graph.scope[node]) or None

    @cached_property
    def element_types(self) -> set[int]:
        """The types of its weights, its inputs and its casts."""
        types = {tensor.data_type for tensor in self.graph.tensors.values()}
        types |= {value.type.tensor_type.elem_type for value in self.graph.model.graph.input}
        return types | {attribute(node, "to") for node in self.graph.nodes.values() if node.op_type == "Cast"}

    def start_digest(self) -> None:
        """Hash the files in the background, while the caller waits for its workers."""
        if self._digest is None:
            pool = ThreadPoolExecutor(1)
            self._digest = pool.submit(self._hash_files)
            pool.shutdown(wait=False)

    @property
    def digest(self) -> str:
        """SHA-256 of the model file followed by its weight files."""
        self.start_digest()
        assert self._digest
        return self._digest.result()

    def _hash_files(self) -> str:
        digest = hashlib.sha256()
        for path in (self.path, *self.weight_files):
            with path.open("rb") as file:
                while block := file.read(2**22):
                    digest.update(block)
        return digest.hexdigest()


def open_model(path: Path, scratch: Path, relaxed_axes: Iterable[str] = ()) -> WorkingModel:
    model = read_model(path)
    weight_bytes = sum(map(byte_size, tensors_in(model)))
    if files := tuple(dict.fromkeys(extent_of(t).location for t in tensors_in(model) if is_external(t))):
        folder = _follow_links(model, path.parent)
    else:
        folder = scratch
        if _spill_weights(model, scratch / "weights.bin"):
            model = onnx.ModelProto.FromString(model.SerializeToString())  # only a new message frees the old bytes
    if model.ir_version < 4:
        _unlist_weights(model)
    user_names = normalise(model, str(path))
    weight_files = tuple(path.parent / name for name in files)
    relaxed = relax(model, relaxed_axes, str(path)) if relaxed_axes else {}
    runs_as_given = path.suffix not in TEXT_SUFFIXES and not relaxed
    return WorkingModel(path, Graph(model), folder, user_names, runs_as_given, weight_files, weight_bytes, relaxed)


def _follow_links(model: onnx.ModelProto, home: Path) -> Path:
    """Point at the real files, since a runtime refuses links from a model that it gets as bytes."""
    tensors = list(filter(is_external, tensors_in(model)))
    real = {name: Path(os.path.realpath(home / name)) for name in {extent_of(tensor).location for tensor in tensors}}
    folder = Path(os.path.commonpath([file.parent for file in real.values()]))
    for tensor in tensors:
        extent = extent_of(tensor)
        set_extent(tensor, extent._replace(location=real[extent.location].relative_to(folder).as_posix()))
    return folder


def _spill_weights(model: onnx.ModelProto, spill: Path) -> bool:
    large = [t for t in tensors_in(model) if t.HasField("raw_data") and t.ByteSize() >= _SMALLEST_SPILLED]
    if not large:
        return False
    try:
        with spill.open("wb") as file:
            for tensor in large:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offset = file.tell()
                set_extent(tensor, Extent(spill.name, offset, file.write(tensor.raw_data)))
    except OSError as error:
        raise InputError(
            f"the weights cannot be copied to {spill.parent}: {error.strerror}. Free some space, or set TMPDIR."
        ) from None
    return True


def _unlist_weights(model: onnx.ModelProto) -> None:
    """Before IR version 4 every weight had to be an input too, which would hamper each edit."""
    weights = {tensor.name for tensor in model.graph.initializer}
    fed = [value for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(fed)
    model.ir_version = 4
