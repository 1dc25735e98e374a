"""Writes a profile's shapes for trtexec, for ONNX Runtime's TensorRT provider, and as Triton's config.pbtxt."""

import re
from typing import NamedTuple

from google.protobuf.text_encoding import CEscape

from shapefuzz.core.profiles import NoBatching, Profile, Serving, TensorSpec
from shapefuzz.core.text import shell_word

_TRITON_FLOATS = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}
# Triton's names for these types are ours, in capitals.
_NAMED_ALIKE = re.compile(r"bool|string|u?int(8|16|32|64)")
_NO_BATCHING: dict[NoBatching, str] = {
    "no batch": "no dynamic dim is known to be a batch",
    "no room": "the limits leave room for one sample at the max shapes; state smaller ranges with --dim",
    "not first": "the batch is not the first axis of every input and output",
    "some sizes": "not every batch size from 1 up is allowed and runs",
    "mixes": "the rows of a batch affect each other",
    "unchecked": "it could not be checked that the rows of a batch leave each other alone",
}


class Setting(NamedTuple):
    """The text to give a tool, or the reason why there is none."""

    text: str | None
    why_not: str | None = None


def settings_of(profile: Profile) -> dict[str, Setting]:
    plan = profile.serving
    return {"trtexec": _trtexec(profile.model, plan), "onnxruntime": _provider_entry(plan), "triton": _triton(plan)}


def _trtexec(model: str, plan: Serving) -> Setting:
    if why_not := _why_no_shape_ranges(plan, forbidden=",'"):
        return Setting(None, why_not)
    words = ["trtexec", f"--onnx={model}"]
    words += [f"--{corner}Shapes={_shape_list(plan, corner)}" for corner in plan.shapes]
    return Setting(" ".join(shell_word(word) for word in words))


def _provider_entry(plan: Serving) -> Setting:
    """An entry for the `providers` of a session, in Python."""
    # The provider cuts a name at its first colon, and knows no quotes.
    if why_not := _why_no_shape_ranges(plan, forbidden=",:"):
        return Setting(None, why_not)
    options = [f"    'trt_profile_{corner}_shapes': {_shape_list(plan, corner)!r}" for corner in plan.shapes]
    return Setting("('TensorrtExecutionProvider', {\n" + ",\n".join(options) + "})")


def _why_no_shape_ranges(plan: Serving, forbidden: str) -> str | None:
    """Say why TensorRT needs no ranges of shapes, or cannot be told them. Its names must not hold some characters."""
    if not plan.dynamic:
        return "all shapes are fixed"
    for spec in plan.inputs:
        if spec.shape is None:
            return f"input {spec.name!r} is no tensor"
    for name in plan.dynamic:
        if any(character in name for character in forbidden):
            return f"its syntax cannot hold the name {name!r}"
    return None


def _shape_list(plan: Serving, corner: str) -> str:
    """The shapes of the dynamic inputs as TensorRT's tools take them, such as `ids:4x512,mask:4x512`."""
    entries = []
    for name in plan.dynamic:
        quoted = f"'{name}'" if ":" in name else name
        sizes = "x".join(str(size) for size in plan.shapes[corner][name])
        entries.append(f"{quoted}:{sizes}")
    return ",".join(entries)


def _triton(plan: Serving) -> Setting:
    """Return the text of Triton's config.pbtxt, or the reason why Triton cannot describe the model."""
    for spec in (*plan.inputs, *plan.outputs):
        if spec.shape is None or 0 in spec.shape or _triton_type(spec) is None:
            return Setting(None, f"it has no type for {spec.name!r}")
    is_batched = plan.max_batch > 0
    lines = ['backend: "onnxruntime"', _triton_batch_size(plan)]
    if is_batched:
        lines.append("dynamic_batching { }")
    lines += [f"input {{ {_triton_port(spec, is_batched)} }}" for spec in plan.inputs]
    lines += [f"output {{ {_triton_port(spec, is_batched)} }}" for spec in plan.outputs]
    return Setting("\n".join(lines))


def _triton_batch_size(plan: Serving) -> str:
    line = f"max_batch_size: {plan.max_batch}"
    if plan.no_batching:
        line += f"  # {_NO_BATCHING[plan.no_batching]}"
    if plan.mixing_node:
        line += f", in {plan.mixing_node!a}"
    return line


def _triton_port(spec: TensorSpec, is_batched: bool) -> str:
    """Return the fields that describe one input or output in config.pbtxt, where a dynamic size is -1."""
    dims = [-1 if size is None else size for size in spec.shape or ()]
    if is_batched:  # Triton adds the batch axis itself
        dims = dims[1:]
    name = CEscape(spec.name.encode(), as_utf8=False)
    # Triton's dims may not be empty. A scalar is written as [1], and a batch of scalars needs a reshape as well.
    fields = f'name: "{name}" data_type: TYPE_{_triton_type(spec)} dims: {dims or [1]}'
    if is_batched and not dims:
        fields += " reshape { shape: [] }"
    return fields


def _triton_type(spec: TensorSpec) -> str | None:
    return spec.dtype.upper() if _NAMED_ALIKE.fullmatch(spec.dtype) else _TRITON_FLOATS.get(spec.dtype)
