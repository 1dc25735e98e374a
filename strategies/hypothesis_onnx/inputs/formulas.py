"""Reads a dim's formula as `shapes.parsing.parse_size` does, but without powers."""

from hypothesis_onnx.shapes.parsing import parse_size
from hypothesis_onnx.shapes.sizes import Size


def parse(text: str) -> "Size | None":
    return None if "**" in text else parse_size(text)
