"""The user's say about dims and values, which outranks whatever was inferred."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.roles import Role, number
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Constraint, Dim, Feed, Space, Tie, axis_size, measure
from hypothesis_onnx.inputs.ties import contradicted
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.semantics.dim_kinds import is_once_per_input
from hypothesis_onnx.semantics.role_inference import type_range
from hypothesis_onnx.shapes.parsing import parse_condition, parse_size
from hypothesis_onnx.shapes.sizes import Size, substitute, text, variable, variables
from hypothesis_onnx.shapes.solver import solve

_YOU_SAID_SO = "you said so"
# What --batch-dim takes for a model whose rows are meant to affect each other.
NO_BATCH = "none"
_DIM_FORMS = "Write sizes such as 1..32, 1.., 1,8 or 32..1024:32, or a formula of other dims such as past+new."


@dataclass(frozen=True)
class Overrides:
    dims: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    min_dim: int = 0
    samples: tuple[Feed, ...] = ()
    where: tuple[str, ...] = ()
    batch_dim: str | None = None
    # The inputs that mark padding.
    masks: tuple[str, ...] = ()
    # Ranks for inputs that declare none.
    ranks: Mapping[str, int] = field(default_factory=dict)
    # Sizes that are worth trying, and no more than that.
    hints: tuple[int, ...] = ()
    # Take axes that share a name for dims of their own, but for the first axes.
    distrust_names: bool = False


def find_axis(name: str, inputs: tuple[Port, ...]) -> Axis | None:
    """The axis that `INPUT:AXIS` names, fixed or dynamic."""
    input_name, _, position = name.rpartition(":")
    for port in inputs:
        rank = len(port.shape or ())
        if port.name == input_name and position in map(str, range(-rank, rank)):
            return Axis(port.name, int(position) % rank)
    return None


def _label(name: str, space: Space, title: str) -> str:
    known = list(dict.fromkeys([*space.labels.values(), *space.dims]))
    if name in known:
        return name
    if (axis := find_axis(name, space.inputs)) and axis in space.labels:
        return space.labels[axis]
    if axis:
        raise InputError(f"{title}: axis {name} has a fixed size. To vary it on a copy, use --relax {name}.")
    have = f"its dynamic dims are {listing(known)}" if known else "it has no dynamic dim"
    raise InputError(f"{title} has no dim {name!r}; {have}.{suggestion(name, known)}")


def apply_dims(space: Space, specs: Mapping[str, str], title: str) -> Space:
    for name, spec in specs.items():
        label = _label(name, space, title)
        try:
            sizes = SizeSet.parse(spec)
        except ValueError as error:
            raise InputError(f"dim {name}={spec}: {error}.") from None
        space = _restrict(space, label, sizes) if sizes else _tie(space, name, label, spec, title)
    return space


def _restrict(space: Space, label: str, sizes: SizeSet) -> Space:
    root = space.formula(label)
    if not isinstance(root, str) or (root != label and space.dims[root].stated):
        return dataclasses.replace(space, limits={**space.limits, label: sizes})
    was = space.dims[root]
    if was.stated and (earlier := next((tied for tied in space.ties if space.formula(tied) == root), None)):
        space = dataclasses.replace(space, limits={earlier: was.sizes, **space.limits})
    if not was.stated and was.sizes.spans[0].step > 1:  # what its name says still holds inside the user's range
        grid = was.sizes.spans[0]
        spans = [
            span._replace(low=low, step=grid.step)
            if span.step == 1 and (low := span.low + (grid.low - span.low) % grid.step) <= (span.high or math.inf)
            else span
            for span in sizes.spans
        ]
        sizes = SizeSet(tuple(spans))
    return dataclasses.replace(space, dims={**space.dims, root: Dim(sizes, was.kind, True)})


def _tie(space: Space, name: str, label: str, spec: str, title: str) -> Space:
    # Labels such as x:2 are no identifiers, so they stand in under plain names while the formula is parsed.
    written = {*space.labels.values(), *map(str, space.labels)}
    for port in space.inputs:
        rank = len(port.shape or ())
        written.update(f"{port.name}:{position}" for position in range(-rank, rank))
    awkward = sorted((word for word in written if not word.isidentifier()), key=lambda word: (-len(word), word))
    plain, meanings = spec, {}
    for index, other in enumerate(awkward):
        if other in plain and (other == spec.strip() or parse_size(other) is None):
            meanings[f"dim_{index}_"] = other
            plain = re.sub(rf"(?<!\w){re.escape(other)}(?!\w)", f"dim_{index}_", plain)
    formula = parse_size(plain)
    if formula is None or not variables(formula):
        raise InputError(f"dim {name}={spec}: {spec!r} is no range of sizes. {_DIM_FORMS}")
    labels = {word: _label(meanings.get(word, word), space, title) for word in sorted(variables(formula))}
    formula = substitute(formula, {word: variable(other) for word, other in labels.items()})
    if name != label and (axis := find_axis(name, space.inputs)):
        space = space.detach(axis, SizeSet.of(0))
        label = space.labels[axis]
    if any(label in variables(space.size(other)) for other in labels.values()):
        raise InputError(f"dim {name}={spec}: it defines {name!r} by itself. Use other dims, or INPUT:AXIS for one.")
    return space.tie(label, Tie(formula, Basis.STATED))


def spellings(space: Space) -> dict[str, Size]:
    """Every way to call a dim or a flag in a condition."""
    names: dict[str, Size] = {flag: variable(flag) for flag in (*space.flags, *space.dims)}
    for port in space.inputs:
        rank = len(port.shape or ())
        for position, size in enumerate(port.shape or ()):
            spelt = size if isinstance(size, int) else variable(space.labels[Axis(port.name, position)])
            names |= dict.fromkeys((f"{port.name}:{position}", f"{port.name}:{position - rank}"), spelt)
    names |= {name: variable(label) for label, name in space.plain_names.items()}
    # A label such as "past + new" reads as that sum.
    return names | {label: variable(label) for label in space.ties if not _is_formula(label)}


def _is_formula(label: str) -> bool:
    return not label.isidentifier() and parse_size(label) is not None


def apply_where(space: Space, overrides: Overrides, title: str) -> Space:
    """It comes last, and refuses whatever the user stated that leaves no size at all."""
    if overrides.dims and not _has_room(space):
        label = next((label for label in space.ties if _has_room(_freed(space, label))), None)
        if label is None:
            raise InputError(f"{title}: no sizes lie in the stated ranges and fit each other. Widen one.")
        tie = space.ties[label]
        why = (
            f"they meet at {tie.node!r}"
            if tie.node
            else _YOU_SAID_SO
            if tie.basis is Basis.STATED
            else "its name says so"
        )
        given = "".join(f" and {name}={space.dims[name].sizes}" for name in sorted(variables(tie.size)))
        allowed = space.limits.get(label, SizeSet.of(0))
        tied = text(tie.size, space.reading_order)
        raise InputError(f"dim {label}={allowed} contradicts {label} = {tied} ({why}){given}. Change one.")
    for place, written in enumerate(overrides.where):
        try:
            space = space.constrained(Constraint(parse_condition(written, spellings(space)), Basis.STATED))
        except ValueError as error:
            raise InputError(f"{title}: where {written[:200]!r}: {error}") from None
        if not _has_room(space):
            beside = " together with the other conditions and ranges" * bool(place or overrides.dims)
            raise InputError(f"{title}: where {written[:200]!r}: no sizes satisfy it{beside}. Loosen it.")
    return space


def _freed(space: Space, label: str) -> Space:
    limits = {name: sizes for name, sizes in space.limits.items() if name != label}
    return dataclasses.replace(space, limits=limits).untie(label)


def _has_room(space: Space) -> bool:
    return solve(space.free_condition(space.allowed), least=0) is not None


def apply_batch_dim(space: Space, name: str | None, title: str) -> Space:
    """Make the dim that the user named the batch."""
    if name is None:
        return space
    name = name.strip()
    if name.lower() == NO_BATCH and name not in space.labels.values():
        return dataclasses.replace(space, batch=None, batch_basis=Basis.STATED)
    size = space.formula(_label(name, space, title))
    if not isinstance(size, str):
        raise InputError(
            f"{title}: the batch cannot be {name!r}, since that is always {text(size)}. "
            f"Name one of {listing(space.dims)}, or write {NO_BATCH}."
        )
    if not is_once_per_input(space, size):
        raise InputError(f"{title}: the batch cannot be {name!r}, since one input has it twice. Name another dim.")
    return dataclasses.replace(space, batch=size, batch_basis=Basis.STATED)


def apply_masks(space: Space, masks: tuple[str, ...], title: str) -> Space:
    """Make masks of the inputs that the user named. What the graph shows about the meaning of a 1 stays."""
    for name in masks:
        _require_input(name, space, title)
        port, role = space.ports[name], space.roles[name]
        if port.container != "tensor" or port.type_name == "string" or not port.shape:
            raise InputError(f"{title}: {name!r} is {port}, so it cannot mark padding. Name another input as the mask.")
        if role.kind not in ("mask", "padding"):
            role = Role("mask", "", users=role.users, optional=role.optional)
        space = space.with_role(name, dataclasses.replace(role, reason=_YOU_SAID_SO, basis=Basis.STATED))
    return space


def _require_input(name: str, space: Space, title: str) -> None:
    if name not in space.ports:
        known = space.ports
        raise InputError(f"{title} has no input {name!r}; its inputs are {listing(known)}.{suggestion(name, known)}")


def apply_values(space: Space, specs: Mapping[str, str], title: str) -> Space:
    ports = space.ports
    for name, spec in specs.items():
        _require_input(name, space, title)
        users = space.roles[name].users if space.roles[name].kind in ("index", "position") else frozenset()
        try:
            role = _role(ports[name], spec)
        except ValueError as error:
            raise InputError(f"values {name}={spec}: {error}. Write values such as 0..99, 8000,16000 or 1.0.") from None
        space = space.with_role(
            name, dataclasses.replace(role, optional=ports[name].optional, users=users, basis=Basis.STATED)
        )
    return space


def _role(port: Port, spec: str) -> Role:
    if port.container == "map":
        raise ValueError("a map takes its values from a sample only")
    if port.type_name == "string":
        is_of_numbers = re.fullmatch(r"[0-9, ]+", spec)  # such a list has spaces only so that it has one reading
        return Role("choice", _YOU_SAID_SO, landmarks=tuple(re.split(", ?" if is_of_numbers else ",", spec)))
    if ".." not in spec:
        return Role("choice", _YOU_SAID_SO, landmarks=tuple(_number(port, word) for word in spec.split(",")))
    low, high = (_number(port, word) for word in spec.split("..", 1))
    if high < low:
        raise ValueError("the range runs backwards")
    return Role("range", _YOU_SAID_SO, low, high)


def _number(port: Port, word: str) -> float:
    word = word.strip()
    try:
        value = number({"true": "1", "false": "0"}.get(word.lower(), word))
    except ValueError:
        raise ValueError(f"{word!r} is not a number") from None
    low, high = type_range(port)
    if not (low <= value <= high and abs(value) < 1e38) or not (port.is_float or value == int(value)):
        raise ValueError(f"{word} does not fit {port.type_name}")
    return float(value) if port.is_float else int(value)


def part_namesakes(space: Space, overrides: Overrides) -> Space:
    """Axes that share a name are one dim, unless a sample shows otherwise."""
    anything = SizeSet.of(overrides.min_dim)
    for axis, label in space.labels.items() if overrides.distrust_names else ():
        is_stated = label in space.limits or (
            space.dims[label].stated if label in space.dims else space.ties[label].basis is Basis.STATED
        )
        if axis.position and not is_stated:
            space = space.detach(axis, anything)
    for sample in overrides.samples:
        first: dict[str, int] = {}
        for axis, label in space.labels.items():
            size = axis_size(axis, sample)
            if size is not None and first.setdefault(label, size) != size:
                space = space.detach(axis, anything)
    return space


def apply_samples(space: Space, samples: tuple[Feed, ...]) -> Space:
    """Make samples value patterns, and drop each tie that a sample contradicts."""
    for sample in samples:
        for label in contradicted(space, measure(space.labels, sample)):
            space = space.untie(label)
    for name, role in space.roles.items():
        held = tuple(index for index, sample in enumerate(samples) if sample.get(name) is not None)
        drawn = () if role.kind in ("choice", "range") and role.basis is Basis.STATED else held
        space = space.with_role(name, dataclasses.replace(role, samples=drawn, given=held))
    return dataclasses.replace(space, samples=samples)
