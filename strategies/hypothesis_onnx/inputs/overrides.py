"""The user's say about dims and values, which outranks whatever was inferred."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.role_inference import type_range
from hypothesis_onnx.inputs.roles import Role, number
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Dim, Feed, Space, axis_size, measure
from hypothesis_onnx.model.signature import Axis, Port

_DIM_FORMS = "Write sizes such as 1..32, 1.., 1,8 or 32..1024:32, or a formula of other dims such as past+new."
_STATED = "you said so"
_ENDLESS = 10**12
_MOST_DIMS_CHECKED = 8


@dataclass(frozen=True)
class Overrides:
    dims: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    min_dim: int = 0
    samples: tuple[Feed, ...] = ()
    # Ranks for inputs that declare none.
    ranks: Mapping[str, int] = field(default_factory=dict)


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
    return dataclasses.replace(space, dims={**space.dims, root: Dim(sizes, was.kind, True, was.hints)})


def _tie(space: Space, name: str, label: str, spec: str, title: str) -> Space:
    # Labels such as x:2 are no identifiers, so they stand in under plain names while the formula is parsed.
    written = {*space.labels.values(), *map(str, space.labels)}
    for port in space.inputs:
        rank = len(port.shape or ())
        written.update(f"{port.name}:{position}" for position in range(-rank, rank))
    awkward = sorted((text for text in written if not text.isidentifier()), key=lambda text: (-len(text), text))
    text, meanings = spec, {}
    for index, other in enumerate(awkward):
        if other in text and (other == spec.strip() or formulas.parse(other) is None):
            text, meanings[f"dim_{index}_"] = re.sub(rf"(?<!\w){re.escape(other)}(?!\w)", f"dim_{index}_", text), other
    formula = formulas.parse(text)
    if formula is None or not formulas.variables(formula):
        raise InputError(f"dim {name}={spec}: {spec!r} is no range of sizes. {_DIM_FORMS}")
    labels = {word: _label(meanings.get(word, word), space, title) for word in formulas.variables(formula)}
    formula = formulas.substitute(formula, labels)
    if name != label and (axis := find_axis(name, space.inputs)):
        space = space.detach(axis, SizeSet.of(0))
        label = space.labels[axis]
    if any(label in formulas.variables(space.formula(other)) for other in labels.values()):
        raise InputError(f"dim {name}={spec}: it defines {name!r} by itself. Use other dims, or INPUT:AXIS for one.")
    return space.tie(label, formula, _STATED, stated=True)


def require_some_size(space: Space) -> None:
    """Refuse a tie whose formula cannot reach the sizes that its label may have."""
    for label, tie in space.ties.items():
        names, shown = formulas.variables(tie.formula), formulas.show(tie.formula)
        if "%" in shown or len(names) > _MOST_DIMS_CHECKED:
            continue  # a remainder's extremes are not at the ends
        ranges = [space.dims[name].sizes for name in names]
        ends = [(sizes.low, sizes.nearest(1), sizes.nearest(_ENDLESS)) for sizes in ranges]
        corners = (dict(zip(names, corner, strict=True)) for corner in itertools.product(*ends))
        reach = [formulas.evaluate(tie.formula, corner) for corner in corners]
        allowed = space.limits.get(label, SizeSet.of(0))
        if not min(reach) <= allowed.nearest((min(reach) + max(reach) + 1) // 2) <= max(reach):
            given = "".join(f" and {name}={sizes}" for name, sizes in zip(names, ranges, strict=True))
            raise InputError(f"dim {label}={allowed} contradicts {label} = {shown} ({tie.reason}){given}. Change one.")


def apply_values(space: Space, specs: Mapping[str, str], title: str) -> Space:
    ports = {port.name: port for port in space.inputs}
    for name, spec in specs.items():
        if name not in ports:
            raise InputError(
                f"{title} has no input {name!r}; its inputs are {listing(ports)}.{suggestion(name, ports)}"
            )
        try:
            role = _role(ports[name], spec)
        except ValueError as error:
            raise InputError(f"values {name}={spec}: {error}. Write values such as 0..99, 8000,16000 or 1.0.") from None
        space = space.with_role(name, dataclasses.replace(role, optional=ports[name].optional))
    return space


def _role(port: Port, spec: str) -> Role:
    if port.container == "map":
        raise ValueError("a map takes its values from a sample only")
    if port.type_name == "string":
        return Role("choice", _STATED, landmarks=tuple(spec.split(",")))
    if ".." not in spec:
        return Role("choice", _STATED, landmarks=tuple(_number(port, word) for word in spec.split(",")))
    low, high = (_number(port, word) for word in spec.split("..", 1))
    if high < low:
        raise ValueError("the range runs backwards")
    return Role("range", _STATED, low, high)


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


def apply_samples(space: Space, samples: tuple[Feed, ...], min_dim: int) -> Space:
    """Make samples value patterns, and drop each tie that a sample contradicts."""
    for sample in samples:
        first: dict[str, int] = {}
        for axis, label in space.labels.items():
            size = axis_size(axis, sample)
            if size is not None and first.setdefault(label, size) != size:
                space = space.detach(axis, SizeSet.of(min_dim))
        sizes = measure(space.labels, sample)
        for axis, label in space.labels.items():
            formula = space.formula(label)
            measured = {label, *formulas.variables(formula)} <= set(sizes)
            if measured and formulas.evaluate(formula, sizes) != sizes[label]:
                space = space.detach(axis, SizeSet.of(min_dim))
    for name, role in space.roles.items():
        held = tuple(index for index, sample in enumerate(samples) if sample.get(name) is not None)
        drawn = () if role.reason == _STATED else held
        space = space.with_role(name, dataclasses.replace(role, samples=drawn, given=held))
    return dataclasses.replace(space, samples=samples)
