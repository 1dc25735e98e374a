"""Reads a model file without its external weights, and says what a file is when it is no model."""

from pathlib import Path

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.weights import check_external_data

PROTOBUF_LIMIT = 2**31
TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
# The text parser recurses in native code, where deep nesting would overflow the stack.
DEEPEST_TEXT_NESTING = 100

_EXPORT = "Export it to ONNX first"
_IMPOSTORS = [
    (0, b"version https://git-lfs", "a Git LFS pointer", "Fetch the real file with `git lfs pull`"),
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


def read_model(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size >= PROTOBUF_LIMIT:
            raise InputError(f"{path} is over 2 GB, which ONNX does not allow. Save it with external data.")
        content = path.read_bytes()
    except FileNotFoundError:
        problem = "is a link to a file that is missing" if path.is_symlink() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    model = parse_model(content, path)
    check_external_data(model, path)
    return model


def parse_model(content: bytes, path: Path) -> onnx.ModelProto:
    if not content:
        raise InputError(f"{path} is empty. Export or download it again.")
    if path.suffix in TEXT_SUFFIXES:
        return _parse_text(content, path)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if model.graph.output and model.opset_import:
        return model
    if model.graph.node:
        lacking = "opset" if model.graph.output else "outputs"
        raise InputError(f"{path} declares no {lacking}, so it may be cut off. Export or download it again.")
    head = content[:64].removeprefix(b"\xef\xbb\xbf").lstrip(b"\r\n")
    for offset, magic, what, way_out in _IMPOSTORS:
        if head[offset:].startswith(magic):
            raise InputError(f"{path} is {what}, not an ONNX model. {way_out}.")
    if content[0] == 0x08:  # the tag of ir_version, which every exporter writes first
        raise InputError(f"{path} is cut off or damaged at {len(content):,} bytes. Export or download it again.")
    raise InputError(f"{path} is not an ONNX model. Name a .onnx file, or a .onnxtxt file for the text syntax.")


def _parse_text(content: bytes, path: Path) -> onnx.ModelProto:
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        depth = 0
        for character in text:
            depth += (character in "{(") - (character in "})")
            if depth > DEEPEST_TEXT_NESTING:
                raise ValueError(f"it nests deeper than {DEEPEST_TEXT_NESTING} levels")
        return onnx.parser.parse_model(text)
    except (ValueError, IndexError, RuntimeError, DecodeError, onnx.parser.ParseError) as error:
        said = error.args[0] if error.args else ""
        detail = " ".join((said.decode(errors="replace") if isinstance(said, bytes) else str(error)).split())
        raise InputError(f"{path} is not valid ONNX text: {detail[:300]}") from None
