"""Measures the memory that a long-lived session keeps, and checks which session option gives it back.

ONNX Runtime keeps memory in two ways. Its arena never returns a block, and takes a new one whenever an input
outgrows the old ones. And it stores a plan of its buffers, a memory pattern, for every input shape that it has seen.
Each is measured in a default session, and then in one that has it turned off.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.budget import Budget
from shapefuzz.core.profiles import IdleMemory, MemoryPerShape
from shapefuzz.profiling.corners import Corners
from shapefuzz.profiling.measuring import RUNS_TO_PEAK, Meter
from shapefuzz.profiling.sessions import fresh_session
from shapefuzz.profiling.sweeping import DimSweep
from shapefuzz.runtime.outcome import Status
from shapefuzz.runtime.worker.served import Served

# An option that saves less than this is not worth a reader's time.
_WORTH_KNOWING_BYTES = 50 * 2**20
# The arena is filled by inputs that lie these shares of the way from the usual sizes to the max.
_WAY_TO_MAX = (0, 0.25, 0.5, 1)
# The patterns are filled by the smallest shapes, since a pattern's size follows only the number of nodes.
_MOST_SMALL_SHAPES = 600
_SMALL_SHAPES_SECONDS = 5
# With fewer shapes than this between the min and the max, the patterns cannot add up to much.
_LEAST_POSSIBLE_SHAPES = 1000
# A process grows by up to this much for no reason that we can name.
_NOISE_BYTES = 2**20


def idle_memory(meter: Meter, corners: Corners, budget: Budget) -> IdleMemory | None:
    """Measure what the arena keeps after inputs that rise to the max, if that is much and there is time."""
    # The smaller inputs leave blocks behind too, but together hardly more than the max takes.
    could_matter = 2 * meter.measured[corners.greatest].memory >= _WORTH_KNOWING_BYTES
    if not could_matter or not _has_cpu_session(meter):
        return None
    rising = _rising_inputs(meter, corners)
    # Without the arena one run of each input is enough, since nothing is planned for the second.
    runs_of_each = RUNS_TO_PEAK + 1
    if runs_of_each * sum(meter.predict_seconds(recipe) for recipe in rising) > budget.left:
        return None

    meter.announce("measuring the memory that a session keeps")
    repeated = [recipe for recipe in rising for _ in range(RUNS_TO_PEAK)]
    # The smallest input comes last, so that no large feed is still on its way out when the memory is read.
    status, by_default = _growth(meter, Served(meter.callers), [*repeated, corners.least])
    if status not in ("ok", "out_of_memory"):
        return None
    control, without_arena = _growth(meter, Served(meter.callers, has_arena=False), [*rising, corners.least])
    if control != "ok":
        return None
    if status == "out_of_memory":
        return IdleMemory(len(rising), None, without_arena)
    if by_default - without_arena < _WORTH_KNOWING_BYTES:
        return None
    return IdleMemory(len(rising), by_default, without_arena)


def memory_per_shape(meter: Meter, corners: Corners, budget: Budget) -> MemoryPerShape | None:
    """Measure what each new shape leaves behind, if a server can meet enough shapes for that to matter."""
    possible_shapes = _count_shapes(meter, corners)
    if possible_shapes < _LEAST_POSSIBLE_SHAPES or not _has_cpu_session(meter):
        return None
    meter.announce("measuring the memory that each new shape takes")
    # The default session runs as many shapes as it has time for, and the other session then runs the same ones.
    for_one_session = budget.within(min(_SMALL_SHAPES_SECONDS, budget.left / 2))
    recipes: list[Recipe] = []

    def while_there_is_time() -> Iterator[Recipe]:
        """Yield small inputs until the time for this session is up, and note each in `recipes`."""
        for recipe in itertools.islice(_smallest_inputs(meter, corners), _MOST_SMALL_SHAPES):
            if for_one_session.left <= 0:
                return
            recipes.append(recipe)
            yield recipe

    status, by_default = _growth(meter, Served(), while_there_is_time())
    if status != "ok" or not recipes or by_default < _NOISE_BYTES:
        return None
    control, without_patterns = _growth(meter, Served(has_memory_pattern=False), recipes)
    saved = by_default - without_patterns
    if control != "ok" or saved < _NOISE_BYTES:
        return None
    per_shape = saved // len(recipes)
    if per_shape * possible_shapes < _WORTH_KNOWING_BYTES:
        return None
    return MemoryPerShape(len(recipes), per_shape)


def _has_cpu_session(meter: Meter) -> bool:
    """Whether what a session keeps can be measured here.

    The options for the arena and for memory patterns belong to ONNX Runtime, and only the CPU's memory can be read.
    """
    return meter.measures_memory and meter.oracle.settings.target.runtime == "onnxruntime"


def _growth(meter: Meter, served: Served, recipes: Iterable[Recipe]) -> tuple[Status, int]:
    """Run inputs in a new session. Return how the last run ended, and how many bytes the worker has grown by."""
    with fresh_session(meter.oracle.variant, served) as session, session.watching_memory() as watch:
        for recipe in recipes:
            outcome = session.run(meter.oracle.space.feed(recipe))
            if not outcome.ok:
                return outcome.status, 0
    return "ok", max(0, watch.end - watch.start)


def _rising_inputs(meter: Meter, corners: Corners) -> list[Recipe]:
    """A few different inputs from the usual one up to the max.

    Each leaves blocks in the arena that are too small for the next, so this order shows how much it can keep.
    """
    usual, greatest = corners.usual.sizes, corners.greatest.sizes
    recipes = []
    for share in _WAY_TO_MAX:
        sizes = {label: round(size + share * (greatest[label] - size)) for label, size in usual.items()}
        recipe = meter.oracle.proof.nearest_intended(corners.usual.resized(sizes))
        if recipe and all(size <= greatest[label] for label, size in recipe.sizes.items()):
            recipes.append(recipe)
    return list(dict.fromkeys(recipes))


def _next_larger(meter: Meter, recipe: Recipe, label: str) -> Recipe | None:
    return DimSweep(meter, recipe, label).at_least(recipe.sizes[label] + 1)


def _count_shapes(meter: Meter, corners: Corners) -> int:
    """Roughly how many shapes lie between the min and the max. Each dim is taken to go on as its first step does.

    A session keeps a little memory for each shape that it sees, which matters only if there can be many.
    """
    counts = []
    for label, least in corners.least.sizes.items():
        second = _next_larger(meter, corners.least, label)
        if second:
            step = second.sizes[label] - least
            counts.append((corners.greatest.sizes[label] - least) // step + 1)
    return math.prod(counts)


def _smallest_inputs(meter: Meter, corners: Corners) -> Iterator[Recipe]:
    """Yield the inputs between the min and the max, those with the fewest elements first.

    They show a session many different shapes in little time.
    """
    seen = {corners.least}
    # The middle number breaks ties, since recipes have no order.
    pending = [(0, 0, corners.least)]
    while pending:
        _, _, recipe = heapq.heappop(pending)
        yield recipe
        for label, most in corners.greatest.sizes.items():
            larger = _next_larger(meter, recipe, label) if recipe.sizes[label] < most else None
            if larger and larger.sizes[label] <= most and larger not in seen:
                seen.add(larger)
                heapq.heappush(pending, (meter.oracle.space.elements(larger), len(seen), larger))
