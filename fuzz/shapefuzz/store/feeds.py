"""A feed as a folder of input_N.pb files, which is ONNX's own test layout."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.inputs.samples import read_samples
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.signature import Port


def write_feed(folder: Path, inputs: Sequence[Port], feed: Feed) -> None:
    folder.mkdir()
    for index, port in enumerate(inputs):
        (folder / f"input_{index}.pb").write_bytes(_proto(port, feed.get(port.name)).SerializeToString())


def _proto(port: Port, value: Any) -> Any:
    """The message in which ONNX's test layout keeps a value of this input's type."""
    if port.optional:
        kind = onnx.OptionalProto.SEQUENCE if port.container == "sequence" else onnx.OptionalProto.TENSOR
        return numpy_helper.from_optional(value, port.name, kind)
    if port.container == "sequence":
        return numpy_helper.from_list(value, port.name, onnx.SequenceProto.TENSOR)
    if port.container == "map":
        values = numpy_helper.from_list([np.array(item, port.dtype) for item in value.values()])
        keys = [key.encode() if isinstance(key, str) else key for key in value]
        return helper.make_map(port.name, port.key_type, keys, values)
    return numpy_helper.from_array(value, port.name)


def holds_feed(folder: Path, inputs: Sequence[Port]) -> bool:
    """Whether a folder has a file for each input, and none is cut off."""
    try:
        feed = read_feed(folder, inputs)
    except InputError:
        return False
    return all(port.name in feed or port.optional for port in inputs)


def read_feed(folder: Path, inputs: Sequence[Port]) -> Feed:
    """Return the feed in a folder. The declared sizes are ignored, since a new export may have changed them."""
    ports = tuple(dataclasses.replace(port, shape=None) for port in inputs)
    return read_samples([folder], ports)[0] if ports else {}
