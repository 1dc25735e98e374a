"""The user's say about dims and values, which outranks whatever was inferred.

A label is the name of a dynamic axis: its declared one, or else `INPUT:AXIS`. It is either a free dim, or is tied to a
formula of free dims.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.errors import InputError, listing, suggestion
from hypothesis_onnx.inputs.roles import Role, number
from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Constraint, Dim, Feed, Space, Tie, axis_size, measure
from hypothesis_onnx.inputs.ties import Multiple, contradicted, hidden_roots
from hypothesis_onnx.model.configs import Config
from hypothesis_onnx.model.declared_ranges import DeclaredRanges
from hypothesis_onnx.model.signature import Axis, Port
from hypothesis_onnx.semantics.dim_kinds import is_once_per_input
from hypothesis_onnx.semantics.role_inference import type_range
from hypothesis_onnx.shapes.parsing import parse_condition, parse_size
from hypothesis_onnx.shapes.sizes import Size, substitute, text, variable, variables
from hypothesis_onnx.shapes.solver import solve

_VALUE_FORMS = "0..99, 8000,16000, 1.0 or [14,20]"
_YOU_SAID_SO = "you said so"
# What --batch-dim takes for a model whose rows are meant to affect each other.
NO_BATCH = "none"
_DIM_FORMS = "Write sizes such as 1..32, 1.., 1,8 or 32..1024:32, or a formula of other dims such as past+new."
# As much of a condition as an error quotes.
_LONGEST_QUOTE = 200
# Just under the largest float32.
_LARGEST_VALUE = 1e38


@dataclass(frozen=True)
class Overrides:
    """What is known of the inputs from outside the graph: from the user, and from the exporter."""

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
    # The ranges in the model's metadata, and what the files beside it say.
    declared: DeclaredRanges = field(default_factory=DeclaredRanges)
    config: Config = field(default_factory=Config)
    # Take axes that share a name for dims of their own, but for the first axes.
    distrust_names: bool = False


def find_axis(name: str, inputs: tuple[Port, ...]) -> Axis | None:
    """Return the axis that `INPUT:AXIS` names, fixed or dynamic."""
    input_name, _, position = name.rpartition(":")
    for port in inputs:
        rank = len(port.shape or ())
        if port.name == input_name and position in map(str, range(-rank, rank)):
            return Axis(port.name, int(position) % rank)
    return None


def _label(name: str, space: Space, title: str) -> str:
    """Return the label that the user means by a name. Raises InputError."""
    known = list(dict.fromkeys([*space.labels.values(), *space.dims]))
    if name in known:
        return name
    axis = find_axis(name, space.inputs)
    if axis and axis in space.labels:
        return space.labels[axis]
    if axis:
        raise InputError(f"{title}: axis {name} has a fixed size. To vary it on a copy, use --relax {name}.")
    have = f"its dynamic dims are {listing(known)}" if known else "it has no dynamic dim"
    raise InputError(f"{title} has no dim {name!r}; {have}.{suggestion(name, known)}")


# --dim


def apply_dims(space: Space, specs: Mapping[str, str], title: str) -> Space:
    """Apply each `--dim NAME=SPEC`: a range restricts the dim, and a formula ties it. Raises InputError."""
    roots = hidden_roots(space)
    for name, spec in specs.items():
        multiple = roots.get(name)
        label = multiple.label if multiple else _label(name, space, title)
        try:
            sizes = SizeSet.parse(spec)
        except ValueError as error:
            raise InputError(f"dim {name}={spec}: {error}.") from None
        if multiple:
            sizes = _sizes_of_multiple(multiple, sizes, f"dim {name}={spec}")
        space = _restrict(space, label, sizes) if sizes else _tie(space, name, label, spec, title)
    return space


def _sizes_of_multiple(multiple: Multiple, root_sizes: SizeSet | None, stated: str) -> SizeSet:
    """Turn a range of h into the range of a dim that is called 4*h."""
    label, factor, offset = multiple
    smallest_root = max(0, -(offset // factor))
    usable = root_sizes and root_sizes.intersection(SizeSet.of(smallest_root))
    if usable is None:
        raise InputError(f"{stated}: that gives {label!r} no size. Write a range of {smallest_root} or more.")
    spans = []
    for span in usable.spans:
        high = None if span.high is None else factor * span.high + offset
        spans.append(Span(factor * span.low + offset, high, factor * span.step))
    return SizeSet(tuple(spans))


def _restrict(space: Space, label: str, sizes: SizeSet) -> Space:
    """Give a label the user's range. It goes to the free dim that the label equals, unless that has one already."""
    root = space.formula(label)
    if not isinstance(root, str) or (root != label and space.dims[root].stated):
        return dataclasses.replace(space, limits={**space.limits, label: sizes})
    dim = space.dims[root]
    if dim.stated:
        # Its present range may have been stated for a label that is tied to it, and must go on holding.
        followers = [tied for tied in space.ties if space.formula(tied) == root]
        if followers:
            space = dataclasses.replace(space, limits={followers[0]: dim.sizes, **space.limits})
    elif dim.sizes.spans[0].step > 1:  # what its name says still holds inside the user's range
        sizes = SizeSet(tuple(_on_grid(span, dim.sizes.spans[0]) for span in sizes.spans))
    return dataclasses.replace(space, dims={**space.dims, root: Dim(sizes, dim.kind, stated=True)})


def _on_grid(span: Span, grid: Span) -> Span:
    """Keep only those sizes of a span that are in step with `grid`: 1..20 on multiples of 8 gives 8 and 16.

    A span stays as it is if it has a step of its own, or would be left with no size.
    """
    low = span.low + (grid.low - span.low) % grid.step
    if span.step > 1 or (span.high is not None and low > span.high):
        return span
    return Span(low, span.high, grid.step)


def _tie(space: Space, name: str, label: str, spec: str, title: str) -> Space:
    """Tie a label to the formula that the user wrote."""
    plain_spec, meanings = _with_plain_names(spec, space)
    formula = parse_size(plain_spec)
    if formula is None or not variables(formula):
        raise InputError(f"dim {name}={spec}: {spec!r} is no range of sizes. {_DIM_FORMS}")
    labels = {word: _label(meanings.get(word, word), space, title) for word in sorted(variables(formula))}
    formula = substitute(formula, {word: variable(other) for word, other in labels.items()})

    axis = find_axis(name, space.inputs)
    if axis and name != label:  # the user means this one axis, and not its namesakes
        space = space.detach(axis, SizeSet.of(0))
        label = space.labels[axis]
    if any(label in variables(space.size(other)) for other in labels.values()):
        raise InputError(f"dim {name}={spec}: it defines {name!r} by itself. Use other dims, or INPUT:AXIS for one.")
    return space.tie(label, Tie(formula, Basis.STATED))


def _with_plain_names(spec: str, space: Space) -> tuple[str, dict[str, str]]:
    """Replace labels such as x:2, which no parser takes for names. Returns the text, and what each stand-in means."""
    names = {*space.labels.values(), *map(str, space.labels)}
    for port in space.inputs:
        rank = len(port.shape or ())
        names.update(f"{port.name}:{position}" for position in range(-rank, rank))
    awkward = [name for name in names if not name.isidentifier()]
    awkward.sort(key=lambda name: (-len(name), name))  # a long name may hold a short one

    plain, meanings = spec, {}
    for index, name in enumerate(awkward):
        # Inside a longer formula, a label such as "past + 1" reads as that sum.
        if name in plain and (name == spec.strip() or parse_size(name) is None):
            stand_in = f"dim_{index}_"
            meanings[stand_in] = name
            plain = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", stand_in, plain)
    return plain, meanings


# --where


def spellings(space: Space) -> dict[str, Size]:
    """Return every way to call a dim or a flag in a condition, with the size that it stands for."""
    names: dict[str, Size] = {name: variable(name) for name in (*space.flags, *space.dims)}
    for root, multiple in hidden_roots(space).items():
        names.setdefault(root, (variable(multiple.label) - multiple.offset) // multiple.factor)
    for port in space.inputs:
        rank = len(port.shape or ())
        for position, declared in enumerate(port.shape or ()):
            size = declared if isinstance(declared, int) else variable(space.labels[Axis(port.name, position)])
            names[f"{port.name}:{position}"] = size
            names[f"{port.name}:{position - rank}"] = size
    for label, name in space.plain_names.items():
        names[name] = variable(label)
    for label in space.ties:
        if not _is_formula(label):  # a label such as "past + new" reads as that sum
            names[label] = variable(label)
    return names


def _is_formula(label: str) -> bool:
    return not label.isidentifier() and parse_size(label) is not None


def apply_where(space: Space, overrides: Overrides, title: str) -> Space:
    """Add the user's conditions. This comes last, so it also refuses stated ranges that leave no size at all."""
    if overrides.dims and not _has_room(space):
        raise _contradiction(space, title)
    for place, written in enumerate(overrides.where):
        stated = f"{title}: where {written[:_LONGEST_QUOTE]!r}"
        try:
            condition = parse_condition(written, spellings(space))
        except ValueError as error:
            raise InputError(f"{stated}: {error}") from None
        space = space.constrained(Constraint(condition, Basis.STATED))
        if not _has_room(space):
            beside = " together with the other conditions and ranges" if place or overrides.dims else ""
            raise InputError(f"{stated}: no sizes satisfy it{beside}. Loosen it.")
    return space


def _has_room(space: Space) -> bool:
    """Return whether sizes are found that meet all the ranges, ties and constraints."""
    return solve(space.free_condition(space.allowed), least=0) is not None


def _contradiction(space: Space, title: str) -> InputError:
    """Explain why the stated ranges leave no size, by a tie without which they would."""
    label = next((label for label in space.ties if _has_room(_freed(space, label))), None)
    if label is None:
        return InputError(f"{title}: no sizes lie in the stated ranges and fit each other. Widen one.")
    tie = space.ties[label]
    if tie.node:
        why = f"they meet at {tie.node!r}"
    elif tie.basis is Basis.STATED:
        why = _YOU_SAID_SO
    else:
        why = "its name says so"
    allowed = space.limits.get(label, SizeSet.of(0))
    formula = text(tie.size, space.reading_order)
    given = "".join(f" and {name}={space.dims[name].sizes}" for name in sorted(variables(tie.size)))
    return InputError(f"dim {label}={allowed} contradicts {label} = {formula} ({why}){given}. Change one.")


def _freed(space: Space, label: str) -> Space:
    """Return the space without this label's tie and its stated range, to see whether they are what leaves no size."""
    limits = {name: sizes for name, sizes in space.limits.items() if name != label}
    return dataclasses.replace(space, limits=limits).untie(label)


# --batch-dim and --mask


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


# --values


def apply_values(space: Space, specs: Mapping[str, str], title: str) -> Space:
    """Apply each `--values INPUT=SPEC`, which replaces the role that was inferred. Raises InputError."""
    for name, spec in specs.items():
        _require_input(name, space, title)
        port, inferred = space.ports[name], space.roles[name]
        try:
            role = _parse_role(port, spec)
        except ValueError as error:
            raise InputError(f"values {name}={spec}: {error}. Write values such as {_VALUE_FORMS}.") from None
        # The tables that it indexes are remembered, since stated values may run out of them.
        users = inferred.users if inferred.kind in ("index", "position") else frozenset()
        role = dataclasses.replace(role, optional=port.optional, users=users, basis=Basis.STATED)
        space = space.with_role(name, role)
    return space


def _parse_role(port: Port, spec: str) -> Role:
    """Read a range or a list of values. Raises ValueError."""
    if port.container == "map":
        raise ValueError("a map takes its values from a sample only")
    if port.type_name == "string":
        is_of_numbers = re.fullmatch(r"[0-9, ]+", spec)  # such a list has spaces only so that it has one reading
        words = re.split(", ?" if is_of_numbers else ",", spec)
        return Role("choice", _YOU_SAID_SO, landmarks=tuple(words))
    if spec.strip().startswith("["):
        return _parse_row(port, spec)
    if ".." not in spec:
        return Role("choice", _YOU_SAID_SO, landmarks=tuple(_parse_number(port, word) for word in spec.split(",")))
    low, high = (_parse_number(port, word) for word in spec.split("..", 1))
    if high < low:
        raise ValueError("the range runs backwards")
    return Role("range", _YOU_SAID_SO, low, high)


def _parse_row(port: Port, spec: str) -> Role:
    """Read the very numbers that an input holds along its last axis, as in `[14, 20]`. Raises ValueError."""
    numbers = [_parse_number(port, word) for word in spec.strip().removeprefix("[").removesuffix("]").split(",")]
    if port.is_float or (port.shape or ())[-1:] != (len(numbers),):
        raise ValueError(f"a list in brackets is for integers with a last axis of {len(numbers)}, and this is {port}")
    columns = tuple((int(each), int(each)) for each in numbers)
    return Role("range", _YOU_SAID_SO, min(numbers), max(numbers), columns=columns)


def _parse_number(port: Port, word: str) -> float:
    """Read one number of --values in the input's type, with true as 1 and false as 0. Raises ValueError."""
    word = word.strip()
    try:
        value = number({"true": "1", "false": "0"}.get(word.lower(), word))
    except ValueError:
        raise ValueError(f"{word!r} is not a number") from None
    low, high = type_range(port)
    is_in_range = low <= value <= high and abs(value) < _LARGEST_VALUE
    if not is_in_range or (not port.is_float and value != int(value)):
        raise ValueError(f"{word} does not fit {port.type_name}")
    return float(value) if port.is_float else int(value)


# --sample


def part_namesakes(space: Space, overrides: Overrides) -> Space:
    """Give an axis a dim of its own where it shares a name with another, and yet need not have the same size.

    A sample in which the two differ shows that. With `distrust_names`, it is assumed of every axis but the first.
    """
    anything = SizeSet.of(overrides.min_dim)
    if overrides.distrust_names:
        for axis, label in space.labels.items():
            if axis.position != 0 and not _is_stated(space, label):
                space = space.detach(axis, anything)
    for sample in overrides.samples:
        first_sizes: dict[str, int] = {}
        for axis, label in space.labels.items():
            size = axis_size(axis, sample)
            if size is not None and first_sizes.setdefault(label, size) != size:
                space = space.detach(axis, anything)
    return space


def _is_stated(space: Space, label: str) -> bool:
    """Return whether the user gave this label a range or a formula."""
    if label in space.limits:
        return True
    if label in space.dims:
        return space.dims[label].stated
    return space.ties[label].basis is Basis.STATED


def apply_samples(space: Space, samples: tuple[Feed, ...]) -> Space:
    """Offer each sample as a way to fill the inputs that it holds, and drop each tie that a sample contradicts."""
    for sample in samples:
        for label in contradicted(space, measure(space.labels, sample)):
            space = space.untie(label)
    for name, role in space.roles.items():
        holding = tuple(index for index, sample in enumerate(samples) if sample.get(name) is not None)
        has_stated_values = role.kind in ("choice", "range") and role.basis is Basis.STATED
        drawn_from = () if has_stated_values else holding
        space = space.with_role(name, dataclasses.replace(role, samples=drawn_from, given=holding))
    return dataclasses.replace(space, samples=samples)
