"""Discovers ties between the dims of different inputs that neither their names nor the graph show.

A dim that cannot move alone is stuck. A tie is believed when moving other dims along with it gets it unstuck.
"""

from collections.abc import Callable, Iterator

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.formulas import Formula
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import Axis

Passes = Callable[[Space, Recipe], bool]
_BY_RUNNING = "running showed it"
_MOST_PARTNERS = 12
# With no more dims than this, any of them may be a sum; with more, only a mask's.
_FEW_DIMS = 5


def carry_over(old: Space, new: Space, recipe: Recipe) -> Recipe:
    sizes = old.all_sizes(recipe)
    by_axis = {new.labels[axis]: sizes[label] for axis, label in old.labels.items()}
    return Recipe(new.recipe({**by_axis, **sizes}).sizes, recipe.patterns, recipe.seed)


def discover(space: Space, base: Recipe, passes: Passes) -> tuple[Space, Recipe]:
    if len({axis.input for axis in space.labels}) < 2:
        return space, base
    for label in space.dims:  # broadcasting hides a tie at size 1
        wider = base.resized({label: space.dims[label].sizes.nearest(2)})
        if base.sizes[label] < 2 and passes(space, wider):
            base = wider
    for label in sorted(space.dims, key=lambda name: _is_mask(space, name)):
        # One tie can hide another, as when a dim has to move with two others.
        for _ in range(2):
            if label not in space.dims or (tied := _unstick(space, base, label, passes)) is None:
                break
            space, base = tied, carry_over(space, tied, base)
    return space, base


def _is_mask(space: Space, label: str) -> bool:
    return all(space.roles[name].kind in ("mask", "padding") for name in space.inputs_of(label))


def _unstick(space: Space, base: Recipe, label: str, passes: Passes) -> Space | None:
    stuck = [size for size in _moves(space, base, label) if not passes(space, base.resized({label: size}))]

    def frees(tied: Space) -> bool:
        start = carry_over(space, tied, base)
        freed = (size for size in stuck if passes(tied, start.resized({label: size})))
        return all(next(freed, None) is not None for _ in stuck[:2]) and passes(tied, start)

    for cohort in _cohorts(space, base, label) if stuck else ():
        for finish in _finishes(space, base, label, cohort):
            if frees(finish(_equal(space, label, cohort))):
                for member in list(cohort) if len(cohort) > 1 else ():
                    fewer = [other for other in cohort if other != member]
                    cohort = fewer if frees(finish(_equal(space, label, fewer))) else cohort
                return finish(_equal(space, label, cohort))
    return None


def _moves(space: Space, base: Recipe, label: str) -> list[int]:
    size, dim = base.sizes[label], space.dims[label]
    moves = [size + 1, size + 2, 2 * size, 3 * size, size // 2]
    if dim.kind in ("length", "cache"):  # a mask that is too long may pass, until another dim overtakes it
        longest = max((base.sizes[name] for name in space.dims if _is_mask(space, name)), default=0)
        moves += [longest + 1, longest + 2]
    return [move for move in dict.fromkeys(map(dim.sizes.nearest, moves)) if move != size and move > 1]


def _partners(space: Space, label: str) -> list[str]:
    own = space.inputs_of(label)
    return [other for other in space.dims if space.inputs_of(other) and own.isdisjoint(space.inputs_of(other))]


def _cohorts(space: Space, base: Recipe, label: str) -> Iterator[list[str]]:
    equal = [other for other in _partners(space, label) if base.sizes[other] == base.sizes[label]]
    positions = {axis.position for axis in space.axes_of(label)}
    alike = [other for other in equal if space.axes_of(other)[0].position in positions]
    homes = [frozenset(space.inputs_of(other)) for other in equal]
    lone = [other for other, home in zip(equal, homes, strict=True) if homes.count(home) == 1]
    cohorts = [alike, lone, *([other] for other in equal[:_MOST_PARTNERS])]
    yield from map(list, dict.fromkeys(map(tuple, filter(None, cohorts))))
    yield []
    # One that is 1, or that an Expand stretches, passes at another size too.
    yield from ([other] for other in [other for other in _partners(space, label) if other not in equal][:_FEW_DIMS])


def _equal(space: Space, label: str, cohort: list[str]) -> Space:
    for other in cohort:
        space = space.tie(other, label, _BY_RUNNING)
    return space


def _finishes(space: Space, base: Recipe, label: str, cohort: list[str]) -> Iterator[Callable[[Space], Space]]:
    """What else may have to follow a dim: nothing, a sum, a multiple, or an offset."""
    if cohort:
        yield lambda tied: tied
    own = space.inputs_of(label)
    others = [name for name in space.dims if name != label and name not in cohort]
    for axis, name in space.labels.items():
        root = space.formula(name)
        is_mask = space.roles[axis.input].kind in ("mask", "padding")
        stated = name in space.ties and space.ties[name].stated
        if axis.input in own or stated or root in cohort or not (is_mask or len(space.dims) <= _FEW_DIMS):
            continue
        if isinstance(root, int) or (isinstance(root, str) and space.dims[root].kind == "batch"):
            continue
        for other in [other for other in others if space.dims[other].kind != "batch"][:_FEW_DIMS]:
            if space.inputs_of(other) - {axis.input} and (other != name or len(space.axes_of(name)) > 1):
                yield _follow(axis, ("+", (label, other)))
    size = base.sizes[label]
    for other in [] if cohort else _partners(space, label)[:_MOST_PARTNERS]:
        theirs = base.sizes[other]
        guesses: list[Formula] = [("+" if theirs > size else "-", (label, abs(theirs - size)))] * (theirs != size)
        if size and theirs > size and theirs % size == 0:
            guesses.append(("*", (theirs // size, label)))
        for formula in guesses:
            yield _replace(other, formula)


def _replace(label: str, formula: Formula) -> Callable[[Space], Space]:
    return lambda space: space.tie(label, formula, _BY_RUNNING)


def _follow(axis: Axis, formula: Formula) -> Callable[[Space], Space]:
    def tie(space: Space) -> Space:
        loose = space.detach(axis, next(iter(space.dims.values())).sizes)
        label = loose.labels[axis]
        return space if label in formulas.variables(formula) else loose.tie(label, formula, _BY_RUNNING)

    return tie
