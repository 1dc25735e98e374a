"""Which inputs run along a sequence, and what each of them says about it."""

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.semantics import names


def plain_tensors(space: Space) -> list[Port]:
    return [port for port in space.inputs if port.container == "tensor" and not port.optional]


def free_dim(space: Space, axis: Axis) -> str | None:
    """The free dim that an axis equals. None if its size is fixed, or is a formula of dims."""
    size = space.formula(space.labels[axis]) if axis in space.labels else None
    return size if isinstance(size, str) else None


def varying_axes(space: Space, port: Port) -> list[Axis]:
    """An input's dynamic axes, without those that can have only one size."""
    return [axis for axis, _ in port.dynamic_axes() if not isinstance(space.size(space.labels[axis]), int)]


def along(space: Space, dim: str) -> dict[str, int]:
    """Return the position of this dim in each input that has it, leaving out masks that cover a cache too.

    The result is empty if an input has the dim twice, as a table of pairs does, or is no plain tensor.
    """
    totals = total_masks(space)
    axes = [axis for axis in space.axes_of(dim) if axis.input not in totals]
    plain = {port.name for port in plain_tensors(space)}
    found = {axis.input: axis.position for axis in axes if axis.input in plain}
    return found if len(found) == len(axes) else {}


def sequence_dims(space: Space) -> list[str]:
    """The dims along which a sample may be longer or shorter. Those of token ids come first."""
    dims = [name for name, dim in space.dims.items() if dim.kind not in ("batch", "cache", "items")]
    return sorted((name for name in dims if along(space, name)), key=lambda name: not token_inputs(space, name))


def token_inputs(space: Space, dim: str) -> list[str]:
    return [name for name in along(space, dim) if holds_tokens(space, name)]


def holds_tokens(space: Space, name: str) -> bool:
    """Return whether an input may be token ids: indices or non-floats, but no mask, positions or quantised data."""
    kind = space.roles[name].kind
    if is_position(space, name) or is_mask(space, name) or kind == "quantised":
        return False
    return kind == "index" or not space.ports[name].is_float


def cache_axes(space: Space) -> dict[str, int]:
    """The axis along which each cache grows."""
    caches = [name for name, dim in space.dims.items() if dim.kind == "cache"]
    return {name: axis for dim in caches for name, axis in along(space, dim).items()}


def is_mask(space: Space, name: str) -> bool:
    role = space.roles[name]
    is_named = names.suggests_mask(name) and role.kind != "selector"
    return role.kind in ("mask", "padding") or is_named


def is_stated_mask(space: Space, name: str) -> bool:
    return space.roles[name].kind in ("mask", "padding") and space.roles[name].basis is Basis.STATED


def hides_with_one(space: Space, name: str) -> bool:
    return space.roles[name].kind == "padding"


def is_position(space: Space, name: str) -> bool:
    is_named = not space.ports[name].is_float and names.suggests_positions(name)
    return space.roles[name].kind == "position" or is_named


def total_masks(space: Space) -> list[str]:
    """The masks whose last axis covers a cache and the new tokens together."""
    return [port.name for port in plain_tensors(space) if _is_total_mask(space, port)]


def _is_total_mask(space: Space, port: Port) -> bool:
    """Return whether an input is a mask whose last axis covers a cache and the new tokens together."""
    rank, varying = len(port.shape or ()), varying_axes(space, port)
    last = Axis(port.name, rank - 1)
    if rank < 2 or last not in varying or len(varying) > 2 or not is_mask(space, port.name):
        return False
    dim = free_dim(space, last)
    if dim is None:  # it is a formula, such as past + new
        return True
    has_only_masks = all(is_mask(space, name) for name in space.inputs_of(dim))
    if any(other.kind == "cache" for other in space.dims.values()):
        return has_only_masks or names.suggests_total(space.labels[last])
    # A cache may also have been allocated at its full size. The mask then says how much of it is in use.
    has_fixed_cache = any(names.suggests_past(other.name) and other.is_float for other in plain_tensors(space))
    return has_only_masks and has_fixed_cache
