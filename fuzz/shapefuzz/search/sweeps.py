"""Runs the sizes of each dim that pin down its edges, its holes and its period."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from hypothesis_onnx.inputs.landmarks import sizes_to_try
from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.search.boundaries import resized
from shapefuzz.search.envelope import Envelope, Window
from shapefuzz.search.searching import Search

# The recipe that tries one size of a dim.
Line = Callable[[int], Recipe]
# Up to here every size is run once passing proves not to be monotonic: four periods of 32.
_DENSE = 130
_LARGER = 3
_LARGE_MULTIPLES = 2


def sweep(search: Search, budget: Budget) -> None:
    for base, label in itertools.product(Envelope(search.log).bases, search.space.dims):
        _sweep_dim(search, budget, base, label)


def _sweep_dim(search: Search, budget: Budget, base: Recipe, label: str) -> None:
    window = _follow(search, budget, label, lambda size: base.resized({label: size}), base.sizes[label])
    doubts = [size for pair in window.edges for size in pair if size and not window.verdicts[size]]
    doubts = [*doubts[:2], *doubts[-1:]]
    for line in _other_lines(search, budget, base, label):
        # A size has not failed if it passes with other sizes of the other dims.
        with contextlib.suppress(StopIteration):
            rescued = next(size for size in doubts if _verdict(search, budget, Envelope(search.log), label, line(size)))
            _follow(search, budget, label, line, rescued, [] if window.period else window.sizes(False))


def _other_lines(search: Search, budget: Budget, base: Recipe, label: str) -> Iterator[Line]:
    space = search.space
    others = [name for name in space.dims if name != label and space.dims[name].kind != "batch"]
    if not others:
        return
    smallest = resized(space, base, {name: int(space.dims[name].kind != "cache") for name in others})
    yield lambda size: smallest.resized({label: size})
    larger = resized(space, base, {name: _LARGER * base.sizes[name] for name in others})
    yield lambda size: larger.resized({label: size})
    siblings = [name for name in others if not space.inputs_of(name).isdisjoint(space.inputs_of(label))]
    if siblings and space.dims[label].kind != "batch":
        yield lambda size: resized(space, base, dict.fromkeys([label, *siblings], size))


def _verdict(search: Search, budget: Budget, envelope: Envelope, label: str, recipe: Recipe) -> bool | None:
    return envelope.verdict(label, recipe, search.attempt(recipe, budget, envelope.thorough))


def _follow(search: Search, budget: Budget, label: str, line: Line, start: int, doubted: Sequence[int] = ()) -> Window:
    allowed = search.space.dims[label].sizes
    envelope = Envelope(search.log)
    window = Window({})
    tried: set[int] = set()

    def run(sizes: list[int]) -> bool:
        fresh = [size for size in dict.fromkeys(map(allowed.nearest, sizes)) if size not in tried]
        for size in fresh:
            tried.add(size)
            if (verdict := _verdict(search, budget, envelope, label, line(size))) is not None:
                window.verdicts[size] = verdict
        return bool(fresh)

    run([start, *sizes_to_try(search.space, label), *doubted])
    passed = [size for size in window.sizes(True) if size > 2]
    if 0 < len(passed) <= 2 and max(window.verdicts) > passed[-1]:
        run([2 * passed[0], 3 * passed[0]])  # it may be a period that no customary size is a multiple of
    if len([edge for edge in window.edges if edge[0]]) > 2:
        run(list(range(1, _DENSE + 1)))
    while period := window.period_candidate():
        first = next(size for size in sorted(window.verdicts) if size and size % period == 0 and window.verdicts[size])
        if not run([first + period * step + offset for step in range(5) for offset in (0, 1)]):
            break
    if period := window.period:  # or the large sizes that happened to be tried would all seem to fail
        run([size - size % period for size in window.sizes(False)[-_LARGE_MULTIPLES:]])
    # A period explains every edge inside it, so only the last is worth finding.
    while run([(low + high) // 2 for low, high in ([] if window.period else window.edges)]):
        pass
    return window
