"""What to try next when an input fails and none has passed yet."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import fill
from hypothesis_onnx.inputs.space import DimKind, Space

# No size is 1, since broadcasting would hide a tie there.
_OPENINGS: list[dict[DimKind, int]] = [
    {"batch": 2, "items": 2, "side": 32, "cache": 3, "length": 8, "samples": 512},
    {"batch": 1, "items": 1, "side": 32, "cache": 3, "length": 8, "samples": 512},
    {"batch": 1, "items": 1, "side": 224, "cache": 0, "length": 16, "samples": 16000},
    {"batch": 2, "items": 2, "side": 32, "cache": 32, "length": 32, "samples": 32},
    {"batch": 1, "items": 1, "side": 64, "cache": 3, "length": 1, "samples": 1024},
    {"batch": 1, "items": 1, "side": 1, "cache": 1, "length": 1, "samples": 1},
]
_CUSTOMARY = (1, 2, 3, 4, 16, 32, 64, 128, 224, 256, 512, 640, 1024, 80, 77, 384, 299, 300, 320, 416, 1500, 3000, 16000)
_PATCH_SIDES = (16, 14, 32, 8)
_LARGEST_LEARNT = 500_000
_MOST_NUMBERS = 8


def openings(space: Space) -> Iterator[Recipe]:
    for plan in _OPENINGS:
        yield space.recipe({name: plan[dim.kind] for name, dim in space.dims.items()})
    plan = _OPENINGS[1]
    yield space.recipe({name: dim.hints[0] if dim.hints else plan[dim.kind] for name, dim in space.dims.items()})


def neighbours(space: Space, recipe: Recipe, message: str, inputs: Collection[str]) -> Iterator[Recipe]:
    """Changes to the inputs that reach the failing node, the likeliest first."""
    labels = [name for name in space.dims if _reaches(space, name, inputs)]
    groups = _groups(space, labels)

    def resized(group: tuple[str, ...], sizes: Iterable[int]) -> Iterator[Recipe]:
        return (recipe.resized({name: space.dims[name].sizes.nearest(size) for name in group}) for size in sizes)

    numbers = list(dict.fromkeys(map(int, re.findall(r"(?<![\w.])\d{1,9}(?![\w])", message))))[:_MOST_NUMBERS]
    for group in groups:
        yield from resized(group, [*space.dims[group[0]].hints, *_learnt(recipe.sizes[group[0]], numbers, len(group))])
    yield from _refills(space, recipe, inputs)
    for size in (*space.landmarks, *_CUSTOMARY):
        for group in groups:
            yield from resized(group, [size])
    sizes = sorted(set(recipe.sizes.values()))
    for group in groups:
        yield from resized(group, map(sum, itertools.combinations_with_replacement(sizes, 2)))
    for size in (*range(5, 131), *range(136, 1025, 8)):
        for group in groups[:4]:
            yield from resized(group, [size])


def _reaches(space: Space, label: str, inputs: Collection[str]) -> bool:
    own = space.inputs_of(label)
    return not own or not own.isdisjoint(inputs) or bool(space.ties)


def _groups(space: Space, labels: list[str]) -> list[tuple[str, ...]]:
    """Dims that may have to move together, then each alone."""
    together: dict[object, list[str]] = {}
    for name in labels:
        together.setdefault(space.dims[name].kind, []).append(name)
        if axes := space.axes_of(name):
            together.setdefault(axes[0].position, []).append(name)
    groups = [*(tuple(names) for names in together.values() if len(names) > 1), *((name,) for name in labels)]
    return sorted(dict.fromkeys(groups), key=lambda group: space.dims[group[0]].kind == "batch")


def _learnt(size: int, numbers: list[int], moved: int) -> list[int]:
    """Sizes that would turn one number of an error message into another."""
    numbers = [number for number in numbers if number]
    pairs = list(itertools.permutations(numbers, 2))
    guesses = list(numbers)
    if moved > 1:
        roots = [math.isqrt(count) for number in numbers for count in (number, number - 1) if _is_square(count)]
        guesses += [root * patch for root in roots if root > 1 for patch in _PATCH_SIDES]
        areas = [size * size * new // old for old, new in pairs]
        guesses += [math.isqrt(area) for area in areas if _is_square(area)]
    guesses += [size * new // old for old, new in pairs if size * new % old == 0]
    guesses += [size + new - old for old, new in pairs]
    return [guess for guess in dict.fromkeys(guesses) if 0 < guess <= _LARGEST_LEARNT]


def _is_square(number: int) -> bool:
    return math.isqrt(number) ** 2 == number


def _refills(space: Space, recipe: Recipe, inputs: Collection[str]) -> Iterator[Recipe]:
    options: dict[str, list[str]] = {}
    for name, role in space.roles.items():
        if name in inputs and not role.branches and role.kind not in ("range", "choice"):
            options[name] = list(role.patterns)
            if role.is_guess or role.kind in ("knob", "count"):
                options[name] += map(fill, (*recipe.sizes.values(), 2, 0, 32, 224, 16000))
    for pattern in dict.fromkeys(pattern for patterns in options.values() for pattern in patterns):
        names = [name for name, patterns in options.items() if pattern in patterns]
        yield recipe.refilled(dict.fromkeys(names, pattern))
        yield from (recipe.refilled({name: pattern}) for name in names[:4])
