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
_UNREADABLE = (
    *(ValueError, TypeError, LookupError, EOFError, AttributeError, OverflowError, MemoryError, RuntimeError),
    *(SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error, DecodeError),
)
_NUMPY_STARTS = (b"\x93NUMPY", b"PK")


class Samples(NamedTuple):
    feeds: tuple[Feed, ...]
    # How each picture and each recording became a tensor.
    assumptions: tuple[Assumption, ...]


def load_samples(
    paths: Iterable[Path], inputs: tuple[Port, ...], values: Mapping[str, str], dims: Mapping[str, str]
) -> Samples:
    """Pictures and audio are scaled to the user's `values`, and fitted to the sizes in `dims`."""
    feeds, assumptions = [], []
    for path in paths:
        with _reading(path):
            if read := READERS.get(path.suffix.lower()):
                feed, assumption = read(path, inputs, Stated(values, dims))
                assumptions.append(assumption)
            found = [feed] if read else _parse(path, inputs)
            feeds += [conform(feed, inputs, f"sample {path}") for feed in found]
    return Samples(_joined(feeds), tuple(assumptions))


def read_samples(paths: Iterable[Path], inputs: tuple[Port, ...]) -> tuple[Feed, ...]:
    return load_samples(paths, inputs, {}, {}).feeds


def free_overridden_weights(model: onnx.ModelProto, paths: Iterable[Path]) -> None:
    """A weight that is listed as an input is only a default. If the samples set it, make it an input like any other."""
    graph = model.graph
    defaults = {value.name for value in graph.input} & {tensor.name for tensor in graph.initializer}
    if not defaults or model.ir_version < 4:
        return
    inputs, feeds = fed_ports(graph), []
    for path in paths:
        with _reading(path):
            if path.suffix.lower() in READERS or (path.suffix.lower() == ".npy" and path.stem in defaults):
                feeds.append({path.stem: None})
            else:
                feeds += _parse(path, inputs)
    samples = _joined(feeds)
    overridden = defaults & {name for sample in samples for name in sample}
    if partly := sorted(name for name in overridden if not all(name in sample for sample in samples)):
        raise InputError(f"only some samples set the weight {partly[0]!r}. Set it in all of them, or in none.")
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in overridden:
            del graph.initializer[index]


def _joined(parts: Iterable[Feed]) -> tuple[Feed, ...]:
    """One feed for each sample. Files that each hold other inputs of the model make one sample together."""
    feeds: list[Feed] = []
    for part in parts:
        if feeds and not feeds[-1].keys() & part.keys():
            feeds[-1] |= part
        else:
            feeds.append(part)
    return tuple(feeds)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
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
    if path.is_dir():
        files = sorted(path.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
        if not files and (sets := sorted(path.glob("test_data_set_*"))):
            return [feed for folder in sets for feed in _parse(folder, inputs)]
        if not files and inputs:
            raise InputError(f"sample {path} holds no input_N.pb file. {_FORMATS}")
        return [dict(_read_proto(file, inputs) for file in files)]
    suffix = path.suffix.lower()
    if suffix == ".pb":
        return [dict([_read_proto(path, inputs)])]
    if suffix == ".json":
        runs = json.loads(path.read_bytes(), object_hook=_polygraphy_object)
        return [dict(run) for run in (runs if isinstance(runs, list) else [runs])]
    if suffix not in (".npy", ".npz"):
        raise InputError(f"sample {path} is in no known format. {_FORMATS}")
    with path.open("rb") as file:
        if not file.peek().startswith(_NUMPY_STARTS):  # NumPy would call it a pickle
            raise ValueError("NumPy did not write it")
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            by_place = {f"arr_{index}": port.name for index, port in enumerate(inputs)}
            return [{by_place.get(name, name): loaded[name] for name in loaded.files}]
    fitting = [port.name for port in inputs if port.name == path.stem or len(inputs) == 1]
    fitting = fitting or [port.name for port in inputs if _misfit(loaded, port) is None]
    if len(fitting) != 1:
        names = listing(port.name for port in inputs)
        raise InputError(f"sample {path} does not say which of {names} it is. Name the file after one, or use .npz.")
    return [{fitting[0]: loaded}]


def _polygraphy_object(fields: dict[str, Any]) -> Any:
    if isinstance(fields.get("array"), str):
        loaded = np.load(io.BytesIO(base64.b64decode(fields["array"])), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else loaded[loaded.files[0]]
    return fields.get("values", fields) if "polygraphy_class" in fields else fields


def _read_proto(file: Path, inputs: tuple[Port, ...]) -> tuple[str, Any]:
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
        pairs = numpy_helper.to_dict(mapping).items()
        plain = {key.decode() if isinstance(key, bytes) else key: np.asarray(value).item() for key, value in pairs}
        return mapping.name or port.name, plain
    tensor = onnx.TensorProto.FromString(content)
    if tensor.external_data:
        raise ValueError("it keeps its data in another file")
    return tensor.name or (port.name if port else file.stem), numpy_helper.to_array(tensor)


def conform(values: Feed, inputs: tuple[Port, ...], title: str) -> Feed:
    """Check a sample against the signature, and give its arrays the declared types."""
    ports = {port.name: port for port in inputs}
    feed: Feed = {}
    for name, value in values.items():
        if name not in ports:
            have = f"its inputs are {listing(ports)}.{suggestion(name, ports)}"
            raise InputError(f"{title} holds {name!r}, which the model does not take; {have}")
        port = ports[name]
        if (value is None and port.optional) or (isinstance(value, dict) and port.container == "map"):
            feed[name] = value
            continue
        arrays = [np.asarray(item) for item in (value if port.container == "sequence" else [value])]
        for array in arrays:
            if problem := _misfit(array, port):
                raise InputError(f"{title}: {name!r} {problem}, but the model takes {port}. Save it in that form.")
        arrays = [
            array.astype(str).astype(object) if port.dtype == object else array.astype(port.dtype) for array in arrays
        ]
        feed[name] = arrays if port.container == "sequence" else arrays[0]
    if inputs and not feed:
        raise InputError(f"{title} holds no input. Save one of {listing(ports)} in it.")
    return feed


def _misfit(array: Array, port: Port) -> str | None:
    is_text = array.dtype.kind in "OUS"
    if port.container == "map" or is_text != (port.type_name == "string"):
        return "holds text" if array.dtype.kind in "US" else f"is {array.dtype.name}"
    if not is_text and not port.is_float:
        with np.errstate(invalid="ignore"):
            if not np.array_equal(array, array.astype(port.dtype)):
                return f"holds {array.dtype.name} values that do not fit"
    return None if port.takes(array.shape) else f"has the shape {list(array.shape)}"
