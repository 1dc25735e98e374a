"""Reads real inputs: .npz, .npy, ONNX .pb files, a test_data_set folder, Polygraphy's JSON, pictures and audio."""

import base64
import contextlib
import io
import json
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.media import READERS, Assumption, Stated
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.files import refuse_lfs_pointer
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.model.signature import Port, fed_ports

_FORMATS = (
    "Give a .npz, .npy or .pb file, a test_data_set folder, Polygraphy's saved inputs (.json), "
    "a picture such as .png or .jpg, or audio such as .wav or .flac."
)
# What NumPy, Pillow, protobuf and the archive readers raise on a damaged file.
_UNREADABLE = (
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    AttributeError,
    OverflowError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    DecodeError,
)
# Before this version of the format, every weight had to be listed as an input, and none could be fed.
_FIRST_IR_WITH_DEFAULTS = 4
_NUMPY_STARTS = (b"\x93NUMPY", b"PK")


class Samples(NamedTuple):
    feeds: tuple[Feed, ...]
    # How each picture and each recording became a tensor.
    assumptions: tuple[Assumption, ...]


def load_samples(
    paths: Iterable[Path], inputs: tuple[Port, ...], values: Mapping[str, str], dims: Mapping[str, str]
) -> Samples:
    """Read sample files. Pictures and audio are scaled to the user's `values`, and fitted to the sizes in `dims`."""
    feeds = []
    assumptions = []
    for path in paths:
        with _reading(path):
            if read_media := READERS.get(path.suffix.lower()):
                feed, assumption = read_media(path, inputs, Stated(values, dims))
                assumptions.append(assumption)
                found = [feed]
            else:
                found = _parse(path, inputs)
            feeds += [conform(feed, inputs, f"sample {path}") for feed in found]
    return Samples(_joined(feeds), tuple(assumptions))


def read_samples(paths: Iterable[Path], inputs: tuple[Port, ...]) -> tuple[Feed, ...]:
    return load_samples(paths, inputs, {}, {}).feeds


def free_overridden_weights(model: onnx.ModelProto, paths: Iterable[Path]) -> None:
    """Make a weight an input like any other, if the model lists it as an input and the samples set it."""
    graph = model.graph
    defaults = {value.name for value in graph.input} & {tensor.name for tensor in graph.initializer}
    if not defaults or model.ir_version < _FIRST_IR_WITH_DEFAULTS:
        return
    inputs = fed_ports(graph)
    parts: list[Feed] = []
    for path in paths:
        suffix = path.suffix.lower()
        with _reading(path):
            # Only the names matter here, and these files have theirs in their own name.
            if suffix in READERS or (suffix == ".npy" and path.stem in defaults):
                parts.append({path.stem: None})
            else:
                parts += _parse(path, inputs)
    samples = _joined(parts)
    overridden = defaults & {name for sample in samples for name in sample}
    for name in sorted(overridden):
        if not all(name in sample for sample in samples):
            raise InputError(f"only some samples set the weight {name!r}. Set it in all of them, or in none.")
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in overridden:
            del graph.initializer[index]


def _joined(parts: Iterable[Feed]) -> tuple[Feed, ...]:
    """Return one feed for each sample. Files in a row that hold different inputs make one sample together."""
    feeds: list[Feed] = []
    for part in parts:
        if feeds and not feeds[-1].keys() & part.keys():
            feeds[-1] |= part
        else:
            feeds.append(part)
    return tuple(feeds)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a sample is read into an error that names the file."""
    try:
        if not path.exists():
            raise InputError(f"sample {path} does not exist. Check the path.")
        refuse_lfs_pointer(path, f"sample {path}")
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"sample {path} cannot be read: {error.strerror or error}. {_FORMATS}") from None
    except _UNREADABLE as error:
        raise InputError(f"sample {path} is damaged or in another format ({error}). {_FORMATS}") from None


def _parse(path: Path, inputs: tuple[Port, ...]) -> list[Feed]:
    """Return the feeds in a file or folder of tensors, not yet checked against the signature."""
    if path.is_dir():
        return _read_test_data(path, inputs)
    suffix = path.suffix.lower()
    if suffix == ".pb":
        name, value = _read_proto(path, inputs)
        return [{name: value}]
    if suffix == ".json":
        return _read_polygraphy(path)
    if suffix in (".npy", ".npz"):
        return [_read_numpy(path, inputs)]
    raise InputError(f"sample {path} is in no known format. {_FORMATS}")


def _read_test_data(folder: Path, inputs: tuple[Port, ...]) -> list[Feed]:
    """Read a folder of input_N.pb files, or a folder of such test_data_set_N folders."""
    # Shorter names come first, so that input_10 follows input_9.
    files = sorted(folder.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
    if not files and (data_sets := sorted(folder.glob("test_data_set_*"))):
        return [feed for data_set in data_sets for feed in _parse(data_set, inputs)]
    if not files and inputs:
        raise InputError(f"sample {folder} holds no input_N.pb file. {_FORMATS}")
    return [dict(_read_proto(file, inputs) for file in files)]


def _read_numpy(path: Path, inputs: tuple[Port, ...]) -> Feed:
    """Read a .npz file, which names its inputs, or a .npy file, whose one array is matched to an input."""
    with path.open("rb") as file:
        if not file.peek().startswith(_NUMPY_STARTS):  # NumPy would call it a pickle
            raise ValueError("NumPy did not write it")
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {_input_for(loaded, path, inputs): loaded}
        # np.savez calls the arrays that it was given without a name arr_0, arr_1 and so on.
        by_place = {f"arr_{index}": port.name for index, port in enumerate(inputs)}
        return {by_place.get(name, name): loaded[name] for name in loaded.files}


def _input_for(array: Array, path: Path, inputs: tuple[Port, ...]) -> str:
    """Return the input that a lone array is for: the one that its file is named after, or the only one it fits."""
    fitting = [port.name for port in inputs if port.name == path.stem or len(inputs) == 1]
    if not fitting:
        fitting = [port.name for port in inputs if _misfit(array, port) is None]
    if len(fitting) != 1:
        names = listing(port.name for port in inputs)
        raise InputError(f"sample {path} does not say which of {names} it is. Name the file after one, or use .npz.")
    return fitting[0]


def _read_polygraphy(path: Path) -> list[Feed]:
    saved = json.loads(path.read_bytes(), object_hook=_polygraphy_object)
    runs = saved if isinstance(saved, list) else [saved]
    return [dict(run) for run in runs]


def _polygraphy_object(fields: dict[str, Any]) -> Any:
    """Decode one JSON object. Polygraphy saves an array as NumPy's own bytes in base64, inside a wrapper."""
    if isinstance(fields.get("array"), str):
        loaded = np.load(io.BytesIO(base64.b64decode(fields["array"])), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else loaded[loaded.files[0]]
    return fields.get("values", fields) if "polygraphy_class" in fields else fields


def _read_proto(file: Path, inputs: tuple[Port, ...]) -> tuple[str, Any]:
    """Return the input's name and its value. Such a file does not say what it holds, so the input's type decides."""
    refuse_lfs_pointer(file, f"sample {file}")
    content = file.read_bytes()
    numbered = re.fullmatch(r"input_(\d+)", file.stem)
    index = int(numbered[1]) if numbered else 0
    port = inputs[index] if index < len(inputs) else None
    if port and port.optional:
        optional = onnx.OptionalProto.FromString(content)
        return optional.name or port.name, numpy_helper.to_optional(optional)
    if port and port.container == "sequence":
        sequence = onnx.SequenceProto.FromString(content)
        return sequence.name or port.name, numpy_helper.to_list(sequence)
    if port and port.container == "map":
        mapping = onnx.MapProto.FromString(content)
        plain = {}
        for stored_key, value in numpy_helper.to_dict(mapping).items():
            key = stored_key.decode() if isinstance(stored_key, bytes) else stored_key
            plain[key] = np.asarray(value).item()
        return mapping.name or port.name, plain
    tensor = onnx.TensorProto.FromString(content)
    if tensor.external_data:
        raise ValueError("it keeps its data in another file")
    default_name = port.name if port else file.stem
    return tensor.name or default_name, numpy_helper.to_array(tensor)


def conform(values: Feed, inputs: tuple[Port, ...], title: str) -> Feed:
    """Check a sample against the signature, and give its arrays the declared types."""
    ports = {port.name: port for port in inputs}
    feed: Feed = {}
    for name, value in values.items():
        if name not in ports:
            have = f"its inputs are {listing(ports)}.{suggestion(name, ports)}"
            raise InputError(f"{title} holds {name!r}, which the model does not take; {have}")
        port = ports[name]
        is_left_out = value is None and port.optional
        is_map = isinstance(value, dict) and port.container == "map"
        if is_left_out or is_map:
            feed[name] = value
        elif port.container == "sequence":
            feed[name] = [_conformed_array(item, port, title) for item in value]
        else:
            feed[name] = _conformed_array(value, port, title)
    if inputs and not feed:
        raise InputError(f"{title} holds no input. Save one of {listing(ports)} in it.")
    return feed


def _conformed_array(value: Any, port: Port, title: str) -> Array:
    """Return a value as an array of the input's type. Raises InputError if the input cannot take it."""
    array = np.asarray(value)
    if problem := _misfit(array, port):
        raise InputError(f"{title}: {port.name!r} {problem}, but the model takes {port}. Save it in that form.")
    if port.type_name == "string":
        return array.astype(str).astype(object)
    return array.astype(port.dtype)


def _misfit(array: Array, port: Port) -> str | None:
    """Say why an input cannot take an array, or return None if it can once the type is converted."""
    is_text = array.dtype.kind in "OUS"
    if port.container == "map" or is_text != (port.type_name == "string"):
        return "holds text" if array.dtype.kind in "US" else f"is {array.dtype.name}"
    if not is_text and not port.is_float:
        with np.errstate(invalid="ignore"):
            if not np.array_equal(array, array.astype(port.dtype)):
                return f"holds {array.dtype.name} values that do not fit"
    return None if port.takes(array.shape) else f"has the shape {list(array.shape)}"
