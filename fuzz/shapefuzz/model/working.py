"""The working copy of a user's model: uniquely named, and light, since its weights stay on disk."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.samples import free_overridden_weights
from hypothesis_onnx.model.graph import Graph, attribute
from hypothesis_onnx.model.loading import is_text_model, read_model
from hypothesis_onnx.model.naming import mark_function_nodes, normalise, take_function_marks
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.model.weights import (
    OWN_FILE,
    byte_size,
    extent_of,
    is_external,
    lies_beside,
    set_extent,
    tensors_in,
    weight_files,
)
from hypothesis_onnx.shapes.tensors import load_steering_constants
from shapefuzz.core.text import shortened
from shapefuzz.model.relaxing import relax
from shapefuzz.model.sources import source_line
from shapefuzz.model.surgery import refill

# The thread must win the interpreter's lock back after each block, so blocks are large.
_HASHED_AT_ONCE = 2**23
# From this IR version on, a weight need not be an input too.
_IR_WITHOUT_LISTED_WEIGHTS = 4
# A file's inode, size and time of change.
_Stamp = tuple[int, int, int]


@dataclass
class WorkingModel:
    """The user's file at `path`, as the `graph` that is analysed and edited, with the way back to the user's names."""

    path: Path
    graph: Graph
    # Where the copy's weights are. Those that the user's file embeds are read from that file.
    folder: Path
    # The user's name for each node whose name had to be made unique.
    user_names: dict[str, str]
    # Whether a runtime can be given the user's file itself.
    runs_as_given: bool
    weight_files: tuple[Path, ...]
    weight_bytes: int
    # The size that each dim had before --relax made it dynamic.
    relaxed: dict[str, int]
    _stamps: Mapping[Path, _Stamp | None]
    _digest: Future[str] | None = None
    # The local function that each inlined node was written in.
    functions: Mapping[str, str] = field(default_factory=dict)

    def user_name(self, node: str) -> str:
        return self.user_names.get(node, node)

    def describe(self, node: str) -> str:
        called = f"{self.graph.nodes[node].op_type} {shortened(self.user_name(node))!r}"
        return f"{called} of function {shortened(self.functions[node])!r}" if node in self.functions else called

    def branch_of(self, node: str) -> str | None:
        """Return the subgraphs around a node, as in `If_0/then_branch`, or None for a node of the main graph."""
        return "/".join(f"{self.user_name(holder)}/{held}" for holder, held in self.graph.scope[node]) or None

    def source_line(self, node: str) -> str | None:
        return source_line(self.graph.nodes[node])

    @cached_property
    def element_types(self) -> set[int]:
        """The types of its weights, its inputs and its casts."""
        types = {tensor.data_type for tensor in self.graph.tensors.values()}
        types |= {value.type.tensor_type.elem_type for value in self.graph.model.graph.input}
        return types | {attribute(node, "to") for node in self.graph.nodes.values() if node.op_type == "Cast"}

    def require_unchanged(self) -> None:
        """Raise InputError if the model or a weight file has changed since it was opened.

        Workers read the user's files again and again, so nothing holds once one of them has changed.
        """
        for file, stamp in self._stamps.items():
            if (now := _stamp(file)) != stamp:
                raise InputError(
                    f"{file} was {'changed' if now else 'deleted'} while it was being tested, so there is no verdict. "
                    "Run again when nothing writes to it."
                )

    def start_digest(self) -> None:
        """Hash the files in the background, while the caller waits for its workers."""
        if self._digest is None:
            pool = ThreadPoolExecutor(1)
            self._digest = pool.submit(self._hash_files)
            pool.shutdown(wait=False)

    @property
    def digest(self) -> str:
        """SHA-256 of the model file followed by its weight files, as they were when the model was opened."""
        self.start_digest()
        assert self._digest
        wait([self._digest])
        self.require_unchanged()
        return self._digest.result()

    def _hash_files(self) -> str:
        digest = hashlib.sha256()
        for path in (self.path, *self.weight_files):
            with path.open("rb") as file:
                while block := file.read(_HASHED_AT_ONCE):
                    digest.update(block)
        return digest.hexdigest()


def open_model(
    path: Path, scratch: Path, relaxed_axes: Iterable[str] = (), samples: Iterable[Path] = ()
) -> WorkingModel:
    """Read a model without its large weights, give its nodes unique names, and free the axes that --relax names.

    The samples matter only where they set a weight that the model lets its caller override.
    """
    stamps = {path: _stamp(path)}
    model = read_model(path, light=True)
    files = weight_files(model, path)
    beside = tuple(file for location, file in files.items() if location != OWN_FILE)
    stamps |= {file: _stamp(file) for file in beside if file != path}
    weight_bytes = sum(map(byte_size, tensors_in(model)))
    folder = _point_at_real_files(model, files, scratch) if files else scratch
    load_steering_constants(model, folder)
    if model.ir_version < _IR_WITHOUT_LISTED_WEIGHTS:
        _unlist_weights(model)
    free_overridden_weights(model, samples)
    mark_function_nodes(model)
    user_names = normalise(model, str(path))
    functions = take_function_marks(model)
    relaxed = relax(model, relaxed_axes, str(path)) if relaxed_axes else {}
    can_be_opened = _is_utf_8(path.absolute()) and all(lies_beside(file, path) for file in beside)
    runs_as_given = can_be_opened and not is_text_model(path) and not relaxed
    return WorkingModel(
        path,
        Graph(model),
        folder,
        user_names,
        runs_as_given,
        beside,
        weight_bytes,
        relaxed,
        stamps,
        functions=functions,
    )


def _stamp(file: Path) -> _Stamp | None:
    """Return what changes when a file is rewritten, to notice that during a test. None if the file is gone."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_utf_8(path: Path) -> bool:
    """Whether a path is valid UTF-8. Runtimes take no other."""
    return str(path).encode(errors="replace") == os.fsencode(path)


def _point_at_real_files(model: onnx.ModelProto, files: Mapping[str, Path], scratch: Path) -> Path:
    """Rewrite the locations of external weights to lead through no link, and return the folder that they start from.

    A runtime refuses links from a model that it gets as bytes. The files are copied into the scratch folder if a path
    is not UTF-8, or if they lie on several drives.
    """
    real = {location: Path(os.path.realpath(file)) for location, file in files.items()}
    if not all(map(_is_utf_8, real.values())) or len({file.anchor for file in real.values()}) > 1:
        real = {location: _copy(file, scratch / f"weights_{n}") for n, (location, file) in enumerate(real.items())}
    folder = Path(os.path.commonpath([file.parent for file in real.values()]))
    for tensor in filter(is_external, tensors_in(model)):
        extent = extent_of(tensor)
        set_extent(tensor, extent._replace(location=real[extent.location].relative_to(folder).as_posix()))
    return folder


def _copy(file: Path, copy: Path) -> Path:
    try:
        return shutil.copyfile(file, copy)
    except OSError as error:
        raise InputError(
            f"the weights cannot be copied to {copy.parent}: {error.strerror}. Free some space, or set TMPDIR."
        ) from None


def _unlist_weights(model: onnx.ModelProto) -> None:
    """Take the weights off the list of inputs.

    Before IR version 4 every weight had to be an input too, which would hamper each edit.
    """
    refill(model.graph.input, fed_inputs(model.graph))
    model.ir_version = _IR_WITHOUT_LISTED_WEIGHTS
