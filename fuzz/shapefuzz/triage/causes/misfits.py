"""Causes of operands that disagree in size: the node that brought in the size that does not fit."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import onnx

from hypothesis_onnx.ops import has_any_trait, has_trait, operator_of
from hypothesis_onnx.shapes import refusals
from hypothesis_onnx.shapes.concrete import Edit
from hypothesis_onnx.shapes.sizes import Expr, variable, variables
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Shape
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.crops import constant_crop, is_bounded
from shapefuzz.triage.causes.strides import first_rounding


@dataclass(frozen=True)
class Misfit:
    """A value that would fit if some of its axes had other sizes."""

    value: str
    shape: Shape
    # The size that each of those axes should have.
    wanted: dict[int, int]
    # The shape of the operand that it has to go with.
    other: Shape = ()


class Cure(NamedTuple):
    """The failing input passes if this node gives `wanted` in place of `shape`."""

    node: onnx.NodeProto
    shape: Shape
    wanted: Shape
    # The sizes that must change are constants in the graph.
    is_constant: bool


class _Proposal(NamedTuple):
    """A shape that an earlier node might give, so that the misfit fits."""

    shape: Shape
    # The axes that change have the misfit's very sizes now, so this node is the likelier source.
    is_direct: bool


def misfitting_result(contrast: Contrast) -> Cause | None:
    """Name the earlier node that chose the size which the failing node cannot match with its other operand."""
    misfits = misfits_of(contrast)
    stalled = [misfit for misfit in misfits if _stops_growing(contrast, misfit)]
    if len(stalled) == 1 and len(misfits) > 1:
        (misfit,) = stalled
        if cause := constant_crop(contrast, misfit.value, misfit.wanted, misfit.other):
            return cause
    cure = find_cure(contrast, misfits)
    if cure is None:
        return None
    exact = [_without_stretching(contrast, misfit, misfits) for misfit in misfits]
    if exact != misfits and isinstance(contrast.refusal, refusals.NoBroadcast):
        cure = find_cure(contrast, exact) or cure
    node, told = cure.node, (cure.shape, cure.wanted, contrast.node.name)
    if cure.is_constant:
        return Cause(Why.MAKES_CONSTANT, node.name, told)
    if step := contrast.step_of(node):
        return Cause(Why.SKIPS_ENTRIES, node.name, (*told, step))
    if disagreement := _both_sides(contrast, misfits, node, stalled):
        return disagreement
    rounding = first_rounding(contrast, node)
    if has_trait(node, "resamples") or has_trait(node, "convolves"):
        if rounding:
            return Cause(Why.UPSAMPLES_ROUNDED, node.name, (*told, *rounding))
        return Cause(Why.UPSAMPLES_TO_MISFIT, node.name, told)
    if rounding:  # the node that was cured could make up for it, but only passes it on
        return Cause(Why.ROUNDS_ONE_BRANCH, rounding.node, (rounding.stride, rounding.size, contrast.node.name))
    return Cause(Why.GIVES_MISFIT, node.name, told)


def _without_stretching(contrast: Contrast, misfit: Misfit, misfits: list[Misfit]) -> Misfit:
    """Return a misfit that must also match each axis on which the other operand is 1 only for this small input."""
    other = next((each for each in misfits if each.shape == misfit.other), None)
    if other is None or len(other.shape) != len(misfit.shape):
        return misfit
    wanted = dict(misfit.wanted)
    for axis, formula in enumerate(contrast.formulas(other.value)):
        if other.shape[axis] == 1 and misfit.shape[axis] != 1 and isinstance(formula, Expr):
            wanted[axis] = 1
    return replace(misfit, wanted=wanted)


def _stops_growing(contrast: Contrast, misfit: Misfit) -> bool:
    """Whether the misfit's wrong sizes stay the same however large the input gets.

    Beside an operand that does grow, that points to a crop whose bounds were traced.
    """
    return all(is_bounded(contrast.formulas(misfit.value)[axis]) for axis in misfit.wanted)


def _both_sides(
    contrast: Contrast, misfits: list[Misfit], cured: onnx.NodeProto, stalled: list[Misfit]
) -> Cause | None:
    """Name both operands and blame neither, if another node than the one that was cured may as well be at fault.

    That is a node that sets the size in the other branch alone, or one that pads or crops behind the cured node.
    `stalled` are the operands that have stopped following the input. If only the cured one has, it is to blame.
    """
    graph = contrast.graph
    ours = next((each for each in misfits if cured.output[0] in graph.ancestors([each.value], by_value=True)), None)
    theirs = next((each for each in misfits if ours and each.shape == ours.other), None)
    if ours is None or theirs is None or theirs.value not in graph.producer or stalled == [ours]:
        return None
    behind_ours, behind_theirs = (graph.ancestors([each.value], by_value=True) for each in (ours, theirs))
    rivals = _size_setters(contrast, theirs, behind_theirs - behind_ours)
    later = _size_setters(contrast, ours, (behind_ours - behind_theirs) & graph.descendants(cured.output))
    trimming = [node for node in later if has_trait(node, "trims") and node.name != cured.name]
    if not (rivals or trimming or theirs in stalled):
        return None
    our_node = trimming[-1] if trimming else cured
    their_node = rivals[-1] if rivals else graph.producer[theirs.value]
    return Cause(Why.BRANCHES_DISAGREE, contrast.node.name, (ours.shape, our_node.name, theirs.shape, their_node.name))


def _size_setters(contrast: Contrast, misfit: Misfit, values: set[str]) -> list[onnx.NodeProto]:
    """Return the nodes that make one of these values, and change the size of an axis on which the misfit is wrong.

    Any of them may have brought in the size that does not fit.
    """
    setters = []
    for node in contrast.upstream("resizes"):
        given, made = contrast.shape(node.input[0]) or (), contrast.shape(node.output[0]) or ()
        is_comparable = node.output[0] in values and len(given) == len(made) == len(misfit.shape)
        if not is_comparable or has_trait(node, "reshapes"):  # a Reshape only regroups what it is given
            continue
        if any(given[axis] != made[axis] for axis in misfit.wanted):
            setters.append(node)
    return setters


def idle_padding(contrast: Contrast) -> Cause | None:
    """Name a Pad whose constant amounts are all 0, right before the failing node, if it gives too little.

    Such a Pad is left of `pad(x, other.size - x.size)`, where the traced sizes happened to agree.
    """
    for misfit in misfits_of(contrast):
        pad = contrast.graph.producer.get(misfit.value)
        if pad is None or pad.op_type != "Pad" or any(map(contrast.is_fed, pad.input[1:])):
            continue
        fitting = tuple(misfit.wanted.get(axis, size) for axis, size in enumerate(misfit.shape))
        adds_nothing = contrast.shape(pad.input[0]) == misfit.shape
        is_too_small = all(map(int.__le__, misfit.shape, fitting))
        if adds_nothing and is_too_small and contrast.is_cured_by_shapes({misfit.value: fitting}):
            return Cause(Why.IDLE_PADDING, pad.name, (misfit.shape, fitting, contrast.node.name))
    return None


def needless_padding(contrast: Contrast) -> Cause | None:
    """Name a Pad whose amounts are computed from a size, if the input passes when that Pad adds nothing."""
    for node in contrast.upstream("resizes"):
        if node.op_type != "Pad" or len(node.input) < 2 or not contrast.is_fed(node.input[1]):
            continue
        given, padded = contrast.shape(node.input[0]), contrast.shape(node.output[0])
        if given is None or padded is None or not all(map(int.__le__, given, padded)) or given == padded:
            continue
        if contrast.is_cured_by_shapes({node.output[0]: given}):
            return Cause(Why.PADS_NEEDLESSLY, node.name, (given, padded, contrast.node.name))
    return None


def folded_batch(contrast: Contrast) -> Cause | None:
    """Name the node that folds the batch into a later axis, if that is the axis which does not fit a constant.

    Folding other axes into the first is no fault: that is how windows and heads are run as a batch.
    """
    rows, misfits = contrast.proof.rows, misfits_of(contrast)
    varying = [misfit for misfit in misfits if not _is_fixed(contrast, misfit)]
    if rows is None or len(varying) != 1 or len(misfits) == 1:
        return None
    batch, misfit = variable(rows.dim), varying[0]
    formula = contrast.formulas(misfit.value)[min(misfit.wanted)]
    if formula is None or formula == batch or rows.dim not in variables(formula):
        return None
    behind = contrast.graph.ancestors([misfit.value], by_value=True)
    for node in contrast.upstream("reshapes"):
        given, made = node.input[0], node.output[0]
        before, after = contrast.formulas(given), contrast.formulas(made)
        if made in behind and before[:1] == (batch,) and after[:1] == (1,) and formula in after:
            told = (contrast.shape(given), contrast.shape(made), after.index(formula), contrast.node.name)
            return Cause(Why.FOLDS_INTO_AXIS, node.name, told)
    return None


def constant_operand(contrast: Contrast) -> Cause | None:
    """Name the failing node, if the operand that does not fit is a weight or another constant."""
    node = contrast.node
    misfits = misfits_of(contrast)
    constant = next((misfit for misfit in misfits if not contrast.is_fed(misfit.value)), None)
    if constant is None or not any(map(contrast.is_fed, node.input)):
        return None
    if isinstance(contrast.refusal, refusals.WrongWidth):
        ((axis, given),) = constant.wanted.items()
        # Exporters store weights as initializers. What tracing froze stands in a node.
        why = Why.FROZEN_WIDTH if constant.value in contrast.graph.producer else Why.FIXED_WIDTH
        return Cause(why, node.name, (constant.shape[axis], constant.other, given))
    if not isinstance(contrast.refusal, refusals.WrongState):
        return Cause(Why.CONSTANT_OPERAND, node.name, (constant.shape, constant.other))
    # An LSTM has two states, which would both be built from the input's shape.
    fitting = tuple(constant.wanted.get(axis, size) for axis, size in enumerate(constant.shape))
    state = contrast.failing.tensors[constant.value].like(fitting)
    contrast.cures(Edit({(node.name, place): state for place in operator_of(node).state}))
    return Cause(Why.CONSTANT_STATE, node.name, (constant.shape, constant.other))


def sized_by_a_constant(contrast: Contrast) -> Cause | None:
    """Name the node that makes an operand which does not fit, if its whole shape is that of a constant list there.

    `x[torch.arange(len(x)), last]` is traced as such a list of rows, which is then multiplied by a stride.
    """
    for misfit in misfits_of(contrast):
        maker = contrast.graph.producer.get(misfit.value)
        if maker is None or not has_trait(maker, "broadcasts"):
            continue
        constant_shapes = [contrast.shape(name) for name in maker.input if not contrast.is_fed(name)]
        fed_shapes = [contrast.shape(name) for name in maker.input if contrast.is_fed(name)]
        gets_single_numbers = all(shape is not None and math.prod(shape) == 1 for shape in fed_shapes)
        stays_single = all(contrast.passing_shape(name) == contrast.shape(name) for name in maker.input)
        if misfit.shape not in constant_shapes or not (gets_single_numbers and stays_single):
            continue
        fitting = tuple(misfit.wanted.get(axis, size) for axis, size in enumerate(misfit.shape))
        if contrast.is_cured_by_shapes({misfit.value: fitting}):
            return Cause(Why.SIZED_BY_CONSTANT, maker.name, (misfit.shape, fitting, contrast.node.name))
    return None


def misfits_of(contrast: Contrast) -> list[Misfit]:
    """Return the operands of the failing node that its refusal speaks of, each with the sizes that would fit."""
    operands: dict[str, Shape] = {}
    for name in contrast.node.input:
        if (given := contrast.shape(name)) is not None:
            operands[name] = given
    match contrast.refusal:
        case refusals.NoBroadcast(((int(size),), (int(wanted),))) if contrast.node.op_type == "Einsum":
            return _of_two_widths(operands, size, wanted)  # its refusal has only the sizes of one letter
        case refusals.NoBroadcast(shapes):
            return list(_disagreeing(operands, cast(tuple[Shape, ...], shapes), None))
        case refusals.SidesDiffer(shapes, axis):
            return list(_disagreeing(operands, cast(tuple[Shape, ...], shapes), axis))
        case refusals.WrongWidth(int(size), int(wanted)):
            return _of_two_widths(operands, size, wanted)
        case refusals.WrongShape(shape, wanted) | refusals.WrongState(shape, wanted) if len(shape) == len(wanted):
            return _unlike_wanted(contrast, operands, cast(Shape, shape), cast(Shape, wanted))
    return []


def _disagreeing(operands: dict[str, Shape], shapes: tuple[Shape, ...], joined_axis: int | None) -> Iterator[Misfit]:
    """Yield a misfit for each operand whose sizes clash with another's.

    [2, 5] and [2, 6] give one each. The shapes are broadcast, or else joined along an axis. Of matrices, only the
    leading axes are given.
    """

    def operand_with(shape: Shape) -> str | None:
        exact = (name for name, own in operands.items() if own == shape)
        leading = (name for name, own in operands.items() if own[:-2] == shape)
        return next(itertools.chain(exact, leading), None)

    for ours, theirs in itertools.permutations(dict.fromkeys(shapes), 2):
        wanted = {}
        for axis, other_size in enumerate(theirs, len(ours) - len(theirs)):
            if axis < 0 or axis == joined_axis or ours[axis] == other_size:
                continue
            if joined_axis is not None or 1 not in (ours[axis], other_size):
                wanted[axis] = other_size
        name = operand_with(ours)
        if wanted and name:
            yield Misfit(name, operands[name], wanted, operands.get(operand_with(theirs) or "", theirs))


def _of_two_widths(operands: dict[str, Shape], size: int, wanted: int) -> list[Misfit]:
    """Return both ways to see a clash of widths: the first operand is wrong, or the one that it meets is.

    The first has an axis of `size`, and its partner is the next operand with an axis of `wanted`.
    """
    (name, shape), *others = operands.items()
    partner = next((other for other, other_shape in others if wanted in other_shape), None)
    if size not in shape or partner is None:
        return []
    last_axis = max(axis for axis, own in enumerate(shape) if own == size)
    partner_shape = operands[partner]
    return [
        Misfit(name, shape, {last_axis: wanted}, partner_shape),
        Misfit(partner, partner_shape, {partner_shape.index(wanted): size}, shape),
    ]


def _unlike_wanted(contrast: Contrast, operands: dict[str, Shape], shape: Shape, wanted: Shape) -> list[Misfit]:
    """Return as a misfit the state, mask or cache that has `shape`, where the first operand demands `wanted`."""
    node = contrast.node
    is_state = isinstance(contrast.refusal, refusals.WrongState)
    places = operator_of(node).state if is_state else range(1, len(node.input))
    sizes = {axis: size for axis, size in enumerate(wanted) if size != shape[axis]}
    for place in places:
        if place < len(node.input) and operands.get(node.input[place]) == shape:
            return [Misfit(node.input[place], shape, sizes, operands.get(node.input[0], wanted))]
    return []


def find_cure(contrast: Contrast, misfits: list[Misfit]) -> Cure | None:
    """Find the first node that chose a size of its own, and cures the input by choosing another.

    Where a fixed size meets one that follows the input, the fixed one is to blame. The nodes on the other side could
    be made to fit it too, but they only pass on what they get. Of two sizes that both follow the input, the one with
    the longer formula is looked at first, since it has been through more rounding.
    """
    fixed = [misfit for misfit in misfits if _is_fixed(contrast, misfit)]
    suspects = fixed or sorted(misfits, key=lambda misfit: -_formula_length(contrast, misfit))
    # A node in front of the fork gives both branches the same, so it is not why they differ.
    sources = [contrast.graph.ancestors([misfit.value], by_value=True) for misfit in misfits]
    shared = set.intersection(*sources) if len(misfits) > 1 and not fixed else set()
    for misfit in suspects:
        cures = [cure for cure in _possible_cures(contrast, misfit, bool(fixed)) if cure.node.output[0] not in shared]
        # One line of the source may have become several nodes, which can only be changed together.
        twins: dict[object, list[Cure]] = {}
        for cure in cures:
            twins.setdefault((cure.node.op_type, cure.shape, cure.wanted), []).append(cure)
        attempts = [[cure] for cure in cures] + [group for group in twins.values() if len(group) > 1]
        for attempt in attempts:
            if contrast.is_cured_by_shapes({cure.node.output[0]: cure.wanted for cure in attempt}):
                return attempt[0]
    return None


def _possible_cures(contrast: Contrast, misfit: Misfit, is_fixed: bool) -> list[Cure]:
    """Return edits that are worth a try. Nodes that give the very size that does not fit come first."""
    behind = contrast.graph.ancestors([misfit.value], by_value=True)
    direct: list[Cure] = []
    indirect: list[Cure] = []
    for node in contrast.upstream("resizes", "fills"):
        result = node.output[0]
        shape = contrast.shape(result)
        if result not in behind or shape is None:
            continue
        axes = _chosen_axes(contrast, node, is_fixed)
        for wanted, is_direct in _fitting_shapes(shape, axes, misfit):
            if has_trait(node, "reshapes") and math.prod(wanted) != math.prod(shape):
                continue  # no target would give that shape
            cure = Cure(node, shape, wanted, is_fixed)
            if is_direct:
                direct.append(cure)
            elif is_fixed or _follows_a_changed_dim(contrast, cure):
                indirect.append(cure)
    return direct + indirect


def _formula_length(contrast: Contrast, misfit: Misfit) -> int:
    """Return how many operations the formulas of the misfit's wrong sizes have.

    Of two sizes that disagree, the one with more has been through more rounding, and is suspected first.
    """
    formulas = [contrast.formulas(misfit.value)[axis] for axis in misfit.wanted]
    return sum(formula.weight for formula in formulas if isinstance(formula, Expr))


def _is_fixed(contrast: Contrast, misfit: Misfit) -> bool:
    """Whether the misfit's wrong sizes are constants, and follow no dim of the inputs.

    Where such a size meets one that follows the input, it is the fixed one that is to blame.
    """
    if not contrast.is_fed(misfit.value):
        return True
    return all(isinstance(contrast.formulas(misfit.value)[axis], int) for axis in misfit.wanted)


def _chosen_axes(contrast: Contrast, node: onnx.NodeProto, is_fixed: bool) -> list[int]:
    """Return the axes of a node's result whose size the node chose, and did not merely pass on.

    With `is_fixed` those are the sizes that it takes from a constant, and otherwise those that it computes.
    """
    result = node.output[0]
    shape, given = contrast.shape(result) or (), contrast.shape(node.input[0]) or ()
    axes = []
    for axis, size in enumerate(shape):
        formula = contrast.formulas(result)[axis]
        # Operands are aligned at their last axis.
        is_changed = len(given) < len(shape) - axis or given[axis - len(shape)] != size
        if is_fixed:
            is_constant = isinstance(formula, int) or not contrast.is_fed(result)
            # The sides that a window gives follow from the sides that it gets, so those were fixed earlier.
            only_follows = axis >= 2 and has_any_trait(node, "convolves", "slides window")
            is_chosen = is_changed and is_constant and not only_follows and _is_written_in(contrast, node, size)
        elif formula is None:
            is_chosen = is_changed and not has_trait(node, "fills")
        else:
            is_chosen = isinstance(formula, Expr) and _is_new(contrast, node, axis - len(shape))
        if is_chosen:
            axes.append(axis)
    return axes


def _is_written_in(contrast: Contrast, node: onnx.NodeProto, size: int) -> bool:
    """Whether a fixed size of the result comes from a constant. An earlier guard can fix a computed size too."""
    settings = node.input[1:] or node.input
    if not any(map(contrast.is_fed, settings)):
        return True
    return any(size in contrast.constant_parts(name) for name in settings)


def _follows_a_changed_dim(contrast: Contrast, cure: Cure) -> bool:
    """Whether each size that a cure changes follows a dim in which the failing and the passing input differ.

    A wrong product can be repaired at either factor, but only one of them differs under the passing input.
    """
    formulas = contrast.formulas(cure.node.output[0])
    for formula, size, wanted in zip(formulas, cure.shape, cure.wanted, strict=True):
        if size != wanted and formula is not None and variables(formula).isdisjoint(contrast.changed_dims):
            return False
    return True


def _is_new(contrast: Contrast, node: onnx.NodeProto, axis: int) -> bool:
    """Whether the size of an axis, counted from the end, is not merely copied from some tensor before the node.

    A picture that is resized to its own height in width has copied a size too, but onto the wrong axis.
    """
    formula = contrast.formulas(node.output[0])[axis]
    keeps_axes = has_trait(node, "resamples")

    def has_the_size(name: str) -> bool:
        formulas = contrast.formulas(name)
        return formula in (formulas[axis:][:1] if keeps_axes else formulas)

    if has_the_size(node.input[0]):  # the usual case, and a quick one
        return False
    return not any(map(has_the_size, contrast.graph.ancestors(node.input)))


def _fitting_shapes(shape: Shape, axes: list[int], misfit: Misfit) -> Iterator[_Proposal]:
    """Yield other shapes for an earlier node's result that may make the misfit fit. Only these axes may change.

    Say the misfit has 12 where 16 is wanted, and the earlier result has an axis of 6. That may have to grow by as much,
    to 10, or in proportion, to 8. These are guesses, which the caller tries out.
    """
    # The misfit's wrong axes by their places in this shape, each with the size that it has and the one that it needs.
    offset = len(shape) - len(misfit.shape)
    wrong = {axis + offset: (misfit.shape[axis], size) for axis, size in misfit.wanted.items()}

    # Several wrong axes, such as both sides of a picture, change together. Most nodes in between leave the axes in
    # their places, and add or take away a margin at most.
    if len(wrong) > 1 and wrong.keys() <= set(axes):
        new_sizes = {axis: shape[axis] + wanted - got for axis, (got, wanted) in wrong.items()}
        if min(new_sizes.values()) > 0:
            changed = tuple(new_sizes.get(axis, size) for axis, size in enumerate(shape))
            yield _Proposal(changed, is_direct=all(shape[axis] == got for axis, (got, _) in wrong.items()))
        return

    # Otherwise any one axis may be the source, since nodes in between may move it, or fold it together with another.
    got, wanted = next(iter(wrong.values()))
    for axis in axes:
        sizes = [shape[axis] + wanted - got]
        if got and shape[axis] * wanted % got == 0:
            sizes.append(shape[axis] * wanted // got)
        for size in dict.fromkeys(sizes):
            if size > 0:
                yield _Proposal((*shape[:axis], size, *shape[axis + 1 :]), is_direct=shape[axis] == got)
