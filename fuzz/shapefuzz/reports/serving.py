"""A profile's shapes in the syntax of trtexec, of ONNX Runtime's TensorRT options, and of Triton's config.pbtxt."""

import re
from typing import NamedTuple

from google.protobuf.text_encoding import CEscape

from shapefuzz.core.profiles import Profile, Serving, TensorSpec
from shapefuzz.core.text import shell_word

_TRITON_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}
_NAMED_ALIKE = re.compile(r"bool|string|u?int(8|16|32|64)")
_NO_BATCHING = {
    "no batch": "no dynamic dim is known to be a batch",
    "no room": "the limits leave room for one sample at the max shapes; state smaller ranges with --dim",
    "not first": "the batch is not the first axis of every input and output",
    "some sizes": "not every batch size from 1 up is allowed and runs",
    "mixes": "the rows of a batch affect each other",
    "unchecked": "it could not be checked that the rows of a batch leave each other alone",
}


class Setting(NamedTuple):
    """Its text, or the reason why there is none."""

    text: str | None
    why_not: str | None = None


def settings_of(profile: Profile) -> dict[str, Setting]:
    plan = profile.serving
    return {"trtexec": _trtexec(profile), "onnxruntime": _provider_options(plan), "triton": _triton(plan)}


def _unwritable(plan: Serving, separators: str) -> Setting | None:
    if not plan.dynamic:
        return Setting(None, "all shapes are fixed, so it needs no profile")
    if odd := [spec.name for spec in plan.inputs if spec.shape is None]:
        return Setting(None, f"input {odd[0]!r} is no tensor")
    if odd := [name for name in plan.dynamic if not set(name).isdisjoint(separators)]:
        return Setting(None, f"its syntax cannot hold the name {odd[0]!r}")
    return None


def _specs(plan: Serving) -> dict[str, str]:
    def spec(name: str, shape: tuple[int, ...]) -> str:
        return (f"'{name}':" if ":" in name else f"{name}:") + "x".join(map(str, shape))

    return {
        corner: ",".join(spec(name, shapes[name]) for name in plan.dynamic) for corner, shapes in plan.shapes.items()
    }


def _trtexec(profile: Profile) -> Setting:
    flags = [f"--{corner}Shapes={spec}" for corner, spec in _specs(profile.serving).items()]
    command = " ".join(map(shell_word, ["trtexec", f"--onnx={profile.model}", *flags]))
    return _unwritable(profile.serving, ",'") or Setting(command)


def _provider_options(plan: Serving) -> Setting:
    """The provider cuts a name at its first colon, and knows no quotes."""
    options = {f"trt_profile_{corner}_shapes": spec for corner, spec in _specs(plan).items()}
    lines = [f"    {key!r}: {spec!r}," for key, spec in options.items()]
    return _unwritable(plan, ",:") or Setting("\n".join(["('TensorrtExecutionProvider', {", *lines, "})"]))


def _triton_type(spec: TensorSpec) -> str | None:
    return spec.dtype.upper() if _NAMED_ALIKE.fullmatch(spec.dtype) else _TRITON_TYPES.get(spec.dtype)


def _triton(plan: Serving) -> Setting:
    for spec in (*plan.inputs, *plan.outputs):
        if spec.shape is None or 0 in spec.shape or not _triton_type(spec):
            return Setting(None, f"it has no type for {spec.name!r}")

    def entry(spec: TensorSpec) -> str:
        dims = [-1 if size is None else size for size in (spec.shape or ())[bool(plan.max_batch) :]]
        # Its dims may not be empty. A batch of scalars says so with a reshape, and a lone scalar is just [1].
        reshape = " reshape { shape: [] }" * bool(plan.max_batch and not dims)
        name = CEscape(spec.name.encode(), as_utf8=False)
        return f'  {{ name: "{name}" data_type: TYPE_{_triton_type(spec)} dims: {dims or [1]}{reshape} }}'

    lines = ['backend: "onnxruntime"', f"max_batch_size: {plan.max_batch}"]
    if plan.no_batching:
        lines[-1] += f"  # {_NO_BATCHING[plan.no_batching]}" + f", in {plan.mixing_node!a}" * bool(plan.mixing_node)
    for side, specs in (("input", plan.inputs), ("output", plan.outputs)):
        lines += [f"{side} [", ",\n".join(map(entry, specs)), "]"] if specs else []
    return Setting("\n".join([*lines, *["dynamic_batching { }"] * bool(plan.max_batch)]))
