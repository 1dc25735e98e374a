"""The relation of steps: an input whole, and the same input in pieces with its state passed on. repro.py quotes it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.semantics.values import StatefulInterface
from shapefuzz.compare.relations import Aligned, Call, Relation, Results, RunModel

# Where an input is cut. "mixed" is a start, then several steps, then one. "steps" ends with two single steps.
# "last step" takes one step from the cache of the whole call, which spares a large model half of the work.
Cuts = Literal["mixed", "steps", "last step", "thirds", "halves"]


@dataclass(frozen=True)
class Pieces:
    """One way to feed a model in pieces."""

    state: StatefulInterface
    # The output that is fed back as each input.
    pairs: dict[str, str]
    # Whether the first piece gets an empty cache. A model that refuses one starts from the feed's own.
    starts_empty: bool
    cuts: Cuts
    # Each output's axis along the sequence. None is for an output that is about the last step alone.
    axes: dict[str, int | None] = field(default_factory=dict)


def cache_length(feed: Feed, state: StatefulInterface) -> int:
    return max((feed[name].shape[axis] for name, axis in state.caches.items()), default=0)


def sequence_length(feed: Feed, state: StatefulInterface) -> int:
    name, axis = next(iter(state.cut.items()))
    return int(feed[name].shape[axis])


def steps_of(array: Array, axis: int, start: int, end: int) -> Array:
    """Return the steps from start to end along an axis. Past the array's end, they begin again at its start."""
    return array.take(np.arange(start, end) % max(1, array.shape[axis]), axis)


def past_length(feed: Feed, state: StatefulInterface) -> int:
    """How many steps came before. Of a cache that has a fixed size, only the mask tells that."""
    if state.caches or not state.totals:
        return cache_length(feed, state)
    return max(0, int(feed[state.totals[0]].shape[-1]) - sequence_length(feed, state))


def at_start(feed: Feed, params: Pieces) -> Feed:
    """The feed with nothing yet in its states and caches.

    A decoder gets made-up tokens in front of its own, as many as its cache held. The last step then has as long a
    past as the case itself, and a real one.
    """
    state, made = params.state, dict(feed)
    for name in params.pairs.keys() - state.caches.keys():
        made[name] = np.zeros_like(feed[name])
    if not params.starts_empty:
        return made
    for name, axis in state.caches.items():
        made[name] = feed[name].take([], axis)
    past = past_length(feed, state) if state.is_decoder else 0
    random = np.random.default_rng(0)
    for name, axis in state.cut.items():
        before = steps_of(feed[name], axis, 0, past)
        if name in state.ordinary_ids:
            before = random.choice(state.ordinary_ids[name], before.shape).astype(before.dtype)
        elif before.dtype.kind == "f":
            before = (before * random.uniform(0.1, 1, before.shape)).astype(before.dtype)
        made[name] = np.concatenate([before, feed[name]], axis)
    return made


def piece_ends(feed: Feed, params: Pieces) -> list[int]:
    """Return the step at which each piece ends: 9 steps in thirds give [3, 6, 9].

    Three pieces show a cache that forgets, and several steps in the second show a mask that ignores the cache.
    """
    hop = params.state.hop
    count = max(2, sequence_length(feed, params.state) // hop)
    cuts = {
        "mixed": [(count - 1) // 2, count - 1],
        "steps": [count - 2, count - 1],
        "last step": [count - 1],
        "thirds": [count // 3, 2 * count // 3],
        "halves": [count // 2],
    }
    return [end * hop for end in sorted({*cuts[params.cuts], count}) if end]


def call_for(feed: Feed, state: StatefulInterface, start: int, end: int, first_position: int) -> Feed:
    """Return the feed for the steps from start to end, with masks and positions to match the cache.

    `first_position` is how many steps the model has seen before these.
    """
    call = dict(feed)
    for name, axis in state.cut.items():
        call[name] = steps_of(feed[name], axis, start, end)
    for name, real in state.masks.items():
        shape = call[name].shape
        if name in state.totals:
            before = cache_length(feed, state) if state.caches else first_position
            shape = (*shape[:-1], before + end - start)
        call[name] = np.full(shape, real, feed[name].dtype)
    for name in state.positions:
        places = np.indices(call[name].shape)[state.cut[name]]
        call[name] = (first_position + places).astype(feed[name].dtype)
    for name in state.counters:
        call[name] = np.full_like(feed[name], first_position)
    for name, reads_cache in state.switches.items():
        call[name] = np.full_like(feed[name], reads_cache if first_position else not reads_cache)
    return call


def whole_call(feed: Feed, state: StatefulInterface, end: int) -> Feed:
    """Return the feed that gives all the steps up to `end` in one call."""
    return call_for(feed, state, start=0, end=end, first_position=cache_length(feed, state))


def in_pieces(
    feed: Feed, params: Pieces, ends: list[int], run: RunModel, first_results: Results | None = None
) -> list[Call]:
    """Run the pieces one after the other, and give each the state that the one before returned.

    The first piece is not run if its results are given.
    """
    state = params.state
    calls: list[Call] = []
    before = cache_length(feed, state)
    for start, end in zip([0, *ends], ends, strict=False):
        call = call_for(feed, state, start, end, first_position=before + start)
        results = first_results if first_results and not calls else run(call)
        calls.append((call, results))
        feed = dict(feed)
        for name, output in params.pairs.items():
            if name in state.appended:
                feed[name] = np.concatenate([feed[name], results[output]], state.caches[name])
            elif results[output].size:  # later calls of a merged decoder return the encoder's cache empty
                feed[name] = results[output]
    return calls


def derive(feed: Feed, params: Pieces, run: RunModel) -> list[Call]:
    """Run the input whole, and then in pieces."""
    feed = at_start(feed, params)
    ends = piece_ends(feed, params)
    whole = whole_call(feed, params.state, ends[-1])
    results = run(whole)
    start = without_last_step(results, params, ends[-1]) if params.cuts == "last step" else None
    return [(whole, results), *in_pieces(feed, params, ends, run, start)]


def without_last_step(results: Results, params: Pieces, length: int) -> Results | None:
    """Return a call's results as they stood one step earlier.

    That is None if a cache does not hold every step, or if it is unclear which axis of an output holds them.
    """
    for name, axis in params.state.caches.items():
        if results[params.pairs[name]].shape[axis] != length:
            return None
    if any(result.shape.count(length) > 1 for result in results.values()):
        return None
    earlier = dict(results)
    for name, result in results.items():
        if length in result.shape:
            earlier[name] = np.delete(result, -1, result.shape.index(length))
    return earlier


def align(calls: list[Call], output: str, params: Pieces) -> Aligned:
    """The whole result, and the pieces' results joined."""
    whole, *parts = (results[output] for _, results in calls)
    axis = params.axes[output]
    return whole, parts[-1] if axis is None else np.concatenate(parts, axis)


PIECES = Relation(derive, align)
