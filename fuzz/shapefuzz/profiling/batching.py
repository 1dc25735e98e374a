"""Decides whether a server may join requests into batches.

A server stacks any number of requests along the first axis of each input, and cuts the outputs apart along theirs.
So every batch size must run, the batch must come first everywhere, and no row may affect another.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from shapefuzz.core.profiles import NoBatching, TensorSpec
from shapefuzz.profiling.corners import MOST_BATCH
from shapefuzz.profiling.measuring import Meter
from shapefuzz.search.oracle import Oracle

_MIXING = "batch_mixing"
# The batch sizes at which mixing is looked for. A loop that was unrolled for two samples shows only in a third.
_CHECKED_SIZES = (2, 3, 5)


class Batching(NamedTuple):
    max_batch: int = 0
    why_not: NoBatching | None = None
    mixing_node: str | None = None


def decide_batching(meter: Meter, greatest: Recipe, ports: Sequence[TensorSpec]) -> Batching:
    """Return the largest batch that a server may form, or why it may form none. It runs a few small batches.

    `greatest` is the max input, and `ports` are all inputs and outputs as the server is told them.
    """
    oracle = meter.oracle
    label = oracle.space.batch
    if label is None or label not in oracle.space.dims:
        return Batching(why_not="no batch")
    most = greatest.sizes[label]
    if not _accepts_every_batch(oracle, label, max(2, most)):
        return Batching(why_not="some sizes")
    if most < 2:  # either a batch of two fails, or it does not fit
        of_two = meter.outcomes.get(greatest.resized({label: 2}))
        two_fail = of_two is not None and of_two.status not in ("ok", "out_of_memory", "hang")
        return Batching(why_not="some sizes" if two_fail else "no room")

    batches = [oracle.bases[0].resized({label: size}) for size in _CHECKED_SIZES if size <= most]
    results = [oracle.examine(recipe, [_MIXING]) for recipe in [*batches, *_with_uneven_rows(oracle, batches[-1])]]
    for result in results:
        for symptom in result.symptoms:
            if symptom.kind == _MIXING:
                node = oracle.variant.working.user_name(symptom.node) if symptom.node else None
                return Batching(why_not="mixes", mixing_node=node)
    if not all(result.ran for result in results):
        return Batching(why_not="some sizes")
    if not (_is_first_in_ports(oracle, ports) and _is_first_in_results(meter, label, batches[-1])):
        return Batching(why_not="not first")
    if not all(result.clears(_MIXING) for result in results):
        return Batching(why_not="unchecked")
    return Batching(max_batch=most)


def _accepts_every_batch(oracle: Oracle, label: str, most: int) -> bool:
    """Whether the ranges and the graph allow each batch size from 1 up."""
    for size in range(1, min(most, MOST_BATCH) + 1):
        recipe = oracle.bases[0].resized({label: size})
        if oracle.proof.broken_by(recipe) or not oracle.space.admits(recipe):
            return False
    return True


def _with_uneven_rows(oracle: Oracle, batch: Recipe) -> list[Recipe]:
    """The batch with rows of unlike magnitudes, which expose a shared scale. It is empty if no input can have them."""
    for name, role in oracle.space.roles.items():
        if "uneven" in role.usual:
            return [batch.refilled({name: "uneven"})]
    return []


def _is_first_in_ports(oracle: Oracle, ports: Sequence[TensorSpec]) -> bool:
    """Whether each input has the batch as its first axis, and each port's first axis is dynamic."""
    space = oracle.space
    if space.batch_axes != {port.name: 0 for port in space.inputs}:
        return False
    return all(port.shape and port.shape[0] is None for port in ports)


def _is_first_in_results(meter: Meter, label: str, batch: Recipe) -> bool:
    """Whether every output had one row for each sample: in all measured runs, for one sample, and for this batch.

    A server that joins requests splits the results along their first axis, to give each caller its own.
    """
    oracle = meter.oracle
    outcomes = dict(meter.outcomes)
    for recipe in (batch.resized({label: 1}), batch):
        outcomes[recipe] = oracle.variant.run(oracle.space.feed(recipe))
    for recipe, outcome in outcomes.items():
        for value in outcome.outputs.values():
            if not value.shape or value.shape[0] != recipe.sizes[label]:
                return False
    return True
