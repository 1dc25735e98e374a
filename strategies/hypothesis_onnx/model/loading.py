"""Reads a model file without its external weights, and says what a file is when it is no model."""

import codecs
import contextlib
import io
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.files import encoding_of, refuse_lfs_pointer
from hypothesis_onnx.model.skimming import skim, subgraph_depth
from hypothesis_onnx.model.weights import check_external_data

PROTOBUF_LIMIT = 2**31
TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
# The text parser recurses in native code, where deep nesting would overflow the stack.
DEEPEST_TEXT_NESTING = 100
# Protobuf reads 100 levels of messages. Each subgraph takes three, and the shapes of its outputs a few more.
_DEEPEST_SUBGRAPH = 30
_TOO_DEEP = "which is more than protobuf can read. Export it with fewer If or Loop nodes inside one another"
# Enough to tell what kind of file it is.
_HEAD_BYTES = 64
# Every exporter writes this field first.
_IR_VERSION_TAG = 0x08
# The parser quotes the line at fault, which may be a whole tensor.
_LONGEST_DETAIL = 300

_EXPORT = "Export it to ONNX first"
# Files that people take for ONNX models: where their mark stands, the mark, what they are, and the way out.
_IMPOSTORS = [
    (0, b"<", "a web page", "Download the raw file, not the page that shows it"),
    (0, b"{", "JSON text", "Name the .onnx file; if this is one, download it again"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT),
    (0, b"\x80\x02", "a pickle, such as a PyTorch checkpoint", _EXPORT),
    (0, b"\x80\x04", "a pickle, such as a PyTorch checkpoint", _EXPORT),
    (4, b"TFL3", "a TFLite file", "Name its ONNX source, and add --compare litert:FILE"),
    (4, b"ORTM", "an ORT-format file", "Name the .onnx file that it was made from"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (0, b"GGUF", "a GGUF file", _EXPORT),
    (8, b'{"', "a safetensors file", _EXPORT),
    (0, b"\x1f\x8b", "a gzip archive", "Unpack it first"),
]


def read_model(path: Path, light: bool = False) -> onnx.ModelProto:
    """Read a model, and check that its external weights are there. Raises InputError.

    With `light`, large embedded weights are not read either. They become external data whose location is OWN_FILE.
    """
    try:
        size = path.stat().st_size
        if size >= PROTOBUF_LIMIT:
            raise InputError(f"{path} is over 2 GB, which ONNX does not allow. Save it with external data.")
        refuse_lfs_pointer(path, str(path))
        with path.open("rb") as file:
            # A pipe has no size, and cannot be read twice.
            model = _parse(file, path, light) if size else parse_model(file.read(), path)
        check_external_data(model, path)
    except FileNotFoundError:
        problem = "is a link to a file that is missing" if path.is_symlink() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.") from None
    except OSError as error:
        file_name = error.filename or path
        raise InputError(f"{file_name} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    return model


def parse_model(content: bytes, path: Path) -> onnx.ModelProto:
    return _parse(io.BytesIO(content), path, light=False)


def is_text_model(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES


def _parse(file: BinaryIO, path: Path, light: bool) -> onnx.ModelProto:
    """Parse an open file as protobuf, or as text if its name says so. Raises InputError if it holds no model."""
    head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path} is empty. Export or download it again.")
    if not any(head):
        raise InputError(f"{path} starts with nothing but zeros, and is not an ONNX model. Copy or download it again.")
    if is_text_model(path):
        return _parse_text(head + file.read(), path)
    try:
        # Skim it in any case, since that soon gives up on a file of another kind, however large.
        content = skim(file)
        if not light:
            file.seek(0)
            content = file.read()
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if model.graph.output and model.opset_import:
        return model
    if model.graph.node:
        lacking = "opset" if model.graph.output else "outputs"
        raise InputError(f"{path} declares no {lacking}, so it may be cut off. Export or download it again.")
    raise InputError(f"{path} {_what_it_is(file, head)}.")


def _what_it_is(file: BinaryIO, head: bytes) -> str:
    """Say what a file is that protobuf could not read as a model, and what to do about it."""
    with contextlib.suppress(DecodeError):
        depth = subgraph_depth(file)
        if depth > _DEEPEST_SUBGRAPH:
            return f"nests its subgraphs {depth} deep, {_TOO_DEEP}"
    start = head.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    if start.startswith(b"<") and b"ir_version" in start:
        return "is a model in ONNX's text syntax. Give its name the ending .onnxtxt"
    for offset, magic, what, way_out in _IMPOSTORS:
        if start[offset:].startswith(magic):
            return f"is {what}, not an ONNX model. {way_out}"
    if head[0] == _IR_VERSION_TAG:
        size = file.seek(0, io.SEEK_END)
        return f"is cut off or damaged at {size:,} bytes. Export or download it again"
    return "is not an ONNX model. Name a .onnx file, or a .onnxtxt file for the text syntax"


def _parse_text(content: bytes, path: Path) -> onnx.ModelProto:
    """Parse a model in ONNX's text syntax. Raises InputError."""
    try:
        text = content.decode(encoding_of(content))
        _refuse_deep_nesting(text)
        return onnx.parser.parse_model(text)
    except DecodeError:  # the parser hands its model over as protobuf
        raise InputError(f"{path} nests its subgraphs over {_DEEPEST_SUBGRAPH} deep, {_TOO_DEEP}.") from None
    except (ValueError, IndexError, RuntimeError, onnx.parser.ParseError) as error:
        raise InputError(f"{path} is not valid ONNX text: {_in_one_line(error)}") from None


def _refuse_deep_nesting(text: str) -> None:
    """Raise ValueError if brackets nest so deeply that the native parser might overflow its stack."""
    depth = 0
    for character in text:
        if character in "{(":
            depth += 1
        elif character in "})":
            depth -= 1
        if depth > DEEPEST_TEXT_NESTING:
            raise ValueError(f"it nests deeper than {DEEPEST_TEXT_NESTING} levels")


def _in_one_line(error: Exception) -> str:
    """Return the start of an error's message. ONNX's parser gives its own as bytes, over several lines."""
    first = error.args[0] if error.args else ""
    message = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
    return " ".join(message.split())[:_LONGEST_DETAIL]
