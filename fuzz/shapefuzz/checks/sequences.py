"""Which inputs run along a sequence, and what each of them says about it."""

import re

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis, Port

_POSITIONS = re.compile(r"position|(?<![a-z])pos(?!_?tag)(?![a-z])", re.IGNORECASE)


def tensors_of(space: Space) -> list[Port]:
    return [port for port in space.inputs if port.container == "tensor" and not port.optional]


def dim_of(space: Space, axis: Axis) -> str | None:
    """The free dim that an axis equals, if there is one."""
    root = space.formula(space.labels[axis]) if axis in space.labels else None
    return root if isinstance(root, str) else None


def along(space: Space, dim: str) -> dict[str, int]:
    """The axis of each input that has this dim. Nothing if one has it twice, as a table of pairs does."""
    totals = total_masks(space)
    axes = [axis for axis in space.axes_of(dim) if axis.input not in totals]
    plain = {port.name for port in tensors_of(space)}
    found = {axis.input: axis.position for axis in axes if axis.input in plain}
    return found if len(found) == len(axes) else {}


def sequence_dims(space: Space) -> list[str]:
    """The dims along which a sample may be longer or shorter. Those of token ids come first."""
    dims = [name for name, dim in space.dims.items() if dim.kind not in ("batch", "cache", "items")]
    return sorted((name for name in dims if along(space, name)), key=lambda name: not token_inputs(space, name))


def token_inputs(space: Space, dim: str) -> list[str]:
    kinds = {name: space.roles[name].kind for name in along(space, dim) if not is_position(space, name)}
    floats = {port.name for port in space.inputs if port.is_float and kinds.get(port.name) != "index"}
    return [
        name for name, kind in kinds.items() if name not in floats and kind != "quantised" and not is_mask(space, name)
    ]


def cache_axes(space: Space) -> dict[str, int]:
    caches = [name for name, dim in space.dims.items() if dim.kind == "cache"]
    return {name: axis for dim in caches for name, axis in along(space, dim).items()}


def is_mask(space: Space, name: str) -> bool:
    kind = space.roles[name].kind
    return kind in ("mask", "padding") or ("mask" in name.lower() and kind != "selector")


def hides_with_one(space: Space, name: str) -> bool:
    return space.roles[name].kind == "padding"


def is_position(space: Space, name: str) -> bool:
    is_whole = not space.ports[name].is_float
    return space.roles[name].kind == "position" or (is_whole and bool(_POSITIONS.search(name)))


def total_masks(space: Space) -> list[str]:
    """The masks whose last axis covers a cache and the new tokens together."""

    has_cache = any(dim.kind == "cache" for dim in space.dims.values())

    def is_total(port: Port) -> bool:
        axis = Axis(port.name, len(port.shape or ()) - 1)
        if axis not in space.labels or len(port.dynamic_axes()) > 2 or not is_mask(space, port.name):
            return False
        dim = dim_of(space, axis)
        if dim is None or not has_cache:
            return dim is None
        return "total" in space.labels[axis] or all(is_mask(space, name) for name in space.inputs_of(dim))

    return [port.name for port in tensors_of(space) if len(port.shape or ()) > 1 and is_total(port)]
