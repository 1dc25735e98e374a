"""Says whether a symptom is only a warning. Where that depends on the input, other inputs are run to tell."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import MOST_ASPECT_RATIO, MOST_SAMPLE_ELEMENTS
from hypothesis_onnx.model.declared_ranges import read_declared_ranges
from hypothesis_onnx.shapes.conditions import all_of
from shapefuzz.core.comparison import LostSize
from shapefuzz.core.rules import joined
from shapefuzz.core.severity import excuses_undeclared_size, warning_for
from shapefuzz.core.symptoms import SecondOpinion, Symptom
from shapefuzz.core.text import listed
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.reports.declared import declaration_text, declarer
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.size_changes import size_changes
from shapefuzz.search.workload import feed_bytes

# A NaN that misses one of so many other seeds comes by chance.
_RESEEDINGS = 3
# The shape of a wide screen.
_WIDE_PICTURE = 16 / 9


def downgrade(oracle: Oracle, recipe: Recipe, symptom: Symptom) -> WarningReason | None:
    """Return why a symptom on this input is only a warning, or None for a failure.

    The reasons are tried in turn: the input is unusual or huge, a value in it was only guessed, it is outside a
    declared range, or the reference refuses it too. None of those excuses a fault on the user's own sample.
    """
    if oracle.space.is_sample(recipe):
        return symptom.warning
    unusual = oracle.space.unusual_input(recipe)
    warning = warning_for(symptom, unusual)
    if warning is None and symptom.kind == "error" and _is_huge_beyond(oracle, recipe, oracle.space.intended_sizes):
        warning = WarningReason(Because.HUGE_INPUT)
    if warning is None and unusual is None:
        warning = _Controls(oracle, recipe, symptom).warning()
    if warning and unusual and unusual.kind == "sliver" and symptom.kind == "error":
        warning = _undeclared_size(oracle, recipe, symptom) or warning  # wider pictures may fail outside it too
    if warning is None and excuses_undeclared_size(symptom, unusual):
        warning = _undeclared_size(oracle, recipe, symptom)
    if warning or symptom.kind != "error":
        return warning
    opinion = second_opinion(oracle, recipe)
    is_refused_there = opinion is not None and opinion.other.is_authority and opinion.message is not None
    if opinion and is_refused_there and not _is_promised(oracle, recipe, symptom):
        return WarningReason(Because.BOTH_REFUSE, (opinion.message or "",))
    return None


def is_huge(oracle: Oracle, recipe: Recipe) -> bool:
    """Whether one sample is far larger than anyone feeds, and neither the model nor the user's ranges ask for that."""
    return _is_huge_beyond(oracle, recipe, {label: dim.sizes for label, dim in oracle.space.dims.items()})


def _is_huge_beyond(oracle: Oracle, recipe: Recipe, ranges: Mapping[str, SizeSet]) -> bool:
    """Whether one sample is huge, though the dims whose ranges have an upper end do not make it so.

    An error on such an input is only a warning, since nobody has asked for a sample of that size.
    """
    space, base = oracle.space, oracle.base_for(recipe)
    if base is None:
        return False

    batches = [label for label, dim in space.dims.items() if dim.kind == "batch" and space.batch in (None, label)]

    def has_a_huge_sample(case: Recipe) -> bool:
        one_row = case.resized(dict.fromkeys(batches[:1], 1))
        elements = map(math.prod, space.shapes(one_row).values())
        return any(number > MOST_SAMPLE_ELEMENTS for number in (*elements, *case.sizes.values()))

    if not has_a_huge_sample(recipe):
        return False
    asked_for = base.resized({label: size for label, size in recipe.sizes.items() if size <= (ranges[label].high or 0)})
    return not has_a_huge_sample(asked_for)


def _undeclared_size(oracle: Oracle, recipe: Recipe, symptom: Symptom) -> WarningReason | None:
    """Return a warning if an input lies outside a declared range, unless the compared file was meant to run it."""
    broken = oracle.space.outside_declared(recipe)
    if not broken or (symptom.kind == "error" and _is_lost(oracle, recipe)):
        return None
    # A shrunk input may lie outside several, of which any one can be what the fault needs.
    ranges = listed((declaration_text(each, oracle.space) for each in broken if each.config == broken[0].config), "or")
    return WarningReason(Because.UNDECLARED_SIZE, (ranges, declarer(broken[0])))


def _is_lost(oracle: Oracle, recipe: Recipe) -> bool:
    """Whether the ONNX file that the model is compared with runs an input, and was meant to.

    The model has then lost a size that worked, so its own declared range does not excuse the error.
    """
    reference = oracle.checks.criteria.reference
    if reference is None or reference.working is None or not reference.is_authority:
        return False
    shapes = oracle.space.shapes(recipe)
    for axis, declared in read_declared_ranges(reference.working.graph.model).axes.items():
        sizes = shapes.get(axis.input, ())[axis.position : axis.position + 1]
        if any(size not in SizeSet.of(declared.low, declared.high, declared.step) for size in sizes):
            return False
    opinion = second_opinion(oracle, recipe)
    return opinion is not None and opinion.message is None


def second_opinion(oracle: Oracle, recipe: Recipe) -> SecondOpinion | None:
    """Return what the reference does with an input on which the model raised.

    If another ONNX file runs it though it breaks a limit of the model, the answer also holds that file's own limit.
    """
    reference = oracle.checks.criteria.reference
    if reference is None or feed_bytes(oracle.space, recipe) > oracle.settings.memory:
        return None
    opinion = reference.second_opinion(oracle.variant, oracle.space.feed(recipe))
    broken = joined(oracle.proof.broken_by(recipe)).variables
    changes = size_changes(oracle) if opinion and opinion.message is None and broken else None
    if opinion is None or changes is None:
        return opinion
    old_limit = all_of(part for part in changes.theirs.conjuncts if not part.variables.isdisjoint(broken))
    return LostSize(opinion.other, None, old_limit)


def ordinary_relatives(oracle: Oracle, recipe: Recipe) -> Iterator[Recipe]:
    """Yield ordinary inputs that are like this unusual one. A fault that shows on one of them too is a failure."""
    space = oracle.space
    if space.outside_declared(recipe) and not space.empty_dims(recipe):
        inside = space.nearest(recipe, space.intended, space.least)
        if inside and _is_light(oracle, inside):
            yield inside
    yield from _wider_pictures(oracle, recipe)


def _is_light(oracle: Oracle, recipe: Recipe) -> bool:
    """Whether an input is cheap to try: it is small enough, or the graph says that it will be refused."""
    return bool(oracle.proof.broken_by(recipe)) or oracle.workload.is_affordable(recipe, oracle.settings)


def _wider_pictures(oracle: Oracle, recipe: Recipe) -> Iterator[Recipe]:
    """For a sliver of a picture: the same with its short sides raised, first barely enough and then to a usual shape.

    If the fault shows there too, the long side is to blame, and not the shape.
    """
    space, unusual = oracle.space, oracle.space.unusual_input(recipe)
    if unusual is None or unusual.kind != "sliver":
        return
    longest = max(recipe.sizes[side] for side in space.sides)
    for ratio in (MOST_ASPECT_RATIO, _WIDE_PICTURE):
        least = int(longest / ratio) + 1
        short = [side for side in space.sides if recipe.sizes[side] < least]
        raised = space.resized(recipe, dict.fromkeys(short, least))
        if _is_light(oracle, raised) and space.admits(raised) and space.unusual_input(raised) is None:
            yield raised


def _is_promised(oracle: Oracle, recipe: Recipe, symptom: Symptom) -> bool:
    """Whether sizes from the user's own ranges are enough to bring on an error.

    It then stays a failure even if the reference refuses the input too, since the user has said that they work.
    """
    base = oracle.base_for(recipe)
    if base is None:
        return False
    stated = base.resized({name: size for name, size in recipe.sizes.items() if oracle.space.dims[name].stated})
    return stated != base and bool(oracle.examine(stated, ()).shows(symptom.identity))


class _Controls:
    """Extra runs that may show a fault on an ordinary-looking input to need values which no caller would give.

    Each control takes the name of one input, and returns the reason for a warning if that input is to blame.
    """

    def __init__(self, oracle: Oracle, recipe: Recipe, symptom: Symptom) -> None:
        self._oracle, self._space, self._recipe, self._symptom = oracle, oracle.space, recipe, symptom

    def warning(self) -> WarningReason | None:
        """Return the first reason that a control for this kind of symptom finds, or None for a failure."""
        controls: dict[str, tuple[Callable[[str], WarningReason | None], ...]] = {
            "error": (self._guessed_values, self._sizes_of_a_sample, self._counted_id),
            "nonfinite": (self._guessed_parameter, self._one_number_for_each_sample, self._all_padding),
            "step_mismatch": (self._special_id,),
        }
        for name, control in itertools.product(self._space.roles, controls.get(self._symptom.kind, ())):
            if warning := control(name):
                return warning
        if self._symptom.kind == "nonfinite" and self._needs_large_values():
            return WarningReason(Because.FOLLOWS_MAGNITUDES)
        return None

    def _runs(self, recipe: Recipe) -> bool:
        return self._space.admits(recipe) and self._oracle.examine(recipe, ()).ran

    def _shows(self, recipe: Recipe) -> bool:
        return bool(self._oracle.examine(recipe, [self._symptom.kind]).shows(self._symptom.identity))

    def _shows_with(self, name: str, pattern: str) -> bool:
        return self._shows(self._recipe.refilled({name: pattern}))

    def _guessed_values(self, name: str) -> WarningReason | None:
        """Warn if an input's values are a guess, and the failing node takes them or other values run."""
        role, recipe = self._space.roles[name], self._recipe
        if not role.is_guess or role.samples or self._fails_for_its_sizes():
            return None
        others = [recipe.refilled({name: other}) for other in ("fill=0", "fill=1") if other != recipe.patterns[name]]
        if self._symptom.node in role.users or any(map(self._runs, others)):
            return WarningReason(Because.GUESSED_VALUES, (name,))
        return None

    def _fails_for_its_sizes(self) -> bool:
        """Whether the graph shows that the failing node refuses these sizes, whatever the values."""
        guard = self._oracle.proof.predict(self._recipe).guard
        if guard is None or guard.node != self._symptom.node or guard.assumes_values:
            return False
        return guard.condition.variables.isdisjoint(self._space.flags)

    def _sizes_of_a_sample(self, name: str) -> WarningReason | None:
        """Warn if the failing node reads a sample's list of sizes, and the sample was resized.

        That list may describe the other inputs, which have since been cropped or tiled.
        """
        pattern, index = split(self._recipe.patterns[name])
        graph, node = self._oracle.variant.graph, self._symptom.node
        if self._space.roles[name].kind != "size" or pattern != "sample" or node is None:
            return None
        is_resized = self._recipe.sizes != self._space.sample_recipe(int(index)).sizes
        if is_resized and name in graph.ancestors(graph.nodes[node].input):
            return WarningReason(Because.SIZES_OF_A_SAMPLE, (name,))
        return None

    def _counted_id(self, name: str) -> WarningReason | None:
        """Warn if another input needs one row for each placeholder id, and the error goes once the two agree."""
        space, role, recipe = self._space, self._space.roles[name], self._recipe
        if role.kind != "index" or not role.landmarks:
            return None
        others = [label for label in space.dims if space.inputs_of(label) and name not in space.inputs_of(label)]
        ids = np.asarray(space.feed(recipe)[name])
        counts = {int(np.count_nonzero(ids == mark)) for mark in role.landmarks} - {0}
        for label, count in itertools.product(others, sorted(counts)):
            if self._runs(recipe.resized({label: count})) and self._runs(recipe.refilled({name: "random"})):
                return WarningReason(Because.COUNTED_ID, (name, label))
        return None

    def _guessed_parameter(self, name: str) -> WarningReason | None:
        """Warn if the fault goes away once a small float input has its default value.

        That it takes any value near 1 is a guess: a share or a probability stops there.
        """
        role = self._space.roles[name]
        if role.kind != "scalar parameter" or self._recipe.patterns[name] in (role.usual[0], *role.branches):
            return None
        return None if self._shows_with(name, role.usual[0]) else WarningReason(Because.GUESSED_VALUES, (name,))

    def _one_number_for_each_sample(self, name: str) -> WarningReason | None:
        """Warn if the fault goes away once a float beside the data, such as a level of noise, is 1.

        A blank picture is ordinary, but nothing says that such a number may be 0 or negative.
        """
        space, recipe = self._space, self._recipe
        long_axes = [axis for axis, size in enumerate(space.ports[name].shape or ()) if size != 1]
        is_per_sample = long_axes == [space.batch_axes.get(name)] and len(space.inputs) > 1
        if space.roles[name].kind != "real" or not is_per_sample or recipe.patterns[name] == "fill=1":
            return None
        return None if self._shows_with(name, "fill=1") else WarningReason(Because.GUESSED_VALUES, (name,))

    def _all_padding(self, name: str) -> WarningReason | None:
        """Warn if the fault needs a row that shows nothing but one id which the graph looks for.

        Such a row is as degenerate as an all-zero mask.
        """
        role = self._space.roles[name]
        if role.kind != "index" or not role.landmarks:
            return None
        feed = self._space.feed(self._recipe)
        ids = np.asarray(feed[name])
        hidden = np.zeros(ids.shape, bool)
        for mask, other in self._space.roles.items():
            if other.kind == "mask" and np.shape(feed[mask]) == ids.shape:
                hidden |= feed[mask] == 0
        has_such_a_row = ids.ndim > 1 and any((hidden | (ids == mark)).all(axis=-1).any() for mark in role.landmarks)
        if has_such_a_row and not self._shows_with(name, "random"):
            return WarningReason(Because.ALL_PADDING, (name,))
        return None

    def _special_id(self, name: str) -> WarningReason | None:
        """Warn if the fault needs an id that the graph looks for, such as the one for padding.

        Some models count positions by the ids that are no padding, and a cache does not keep that count.
        """
        role = self._space.roles[name]
        if role.kind != "index" or not np.isin(self._space.feed(self._recipe)[name], role.landmarks).any():
            return None
        return None if self._shows_with(name, "random") else WarningReason(Because.SPECIAL_ID, (name,))

    def _needs_large_values(self) -> bool:
        """Whether a NaN follows neither the shape nor a blank input, and goes away with smaller values.

        It is then put down to the size of the numbers that were fed, and is only a warning.
        """
        recipe, base = self._recipe, self._oracle.base_for(self._recipe)
        floats = [name for name, role in self._space.roles.items() if role.kind == "real"]
        varied = [name for name in floats if split(recipe.patterns[name])[0] not in ("blank", "fill", "absent")]
        if not varied or self._shows(recipe.refilled(dict.fromkeys(varied, "small"))):
            return False
        comes_by_chance = not all(self._shows(recipe.reseeded(recipe.seed + 1 + step)) for step in range(_RESEEDINGS))
        if comes_by_chance or base is None:
            return True
        return self._shows(recipe.resized(base.sizes)) or recipe.patterns != base.patterns
