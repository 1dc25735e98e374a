"""Finds the nodes that make one input slower than another, with ONNX Runtime's own profiler."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.ops import names_with
from shapefuzz.core.profiles import SlowNodes
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.profiling.sessions import fresh_session
from shapefuzz.runtime.worker.served import Served
from shapefuzz.search.oracle import Oracle

# Each input runs so many times, and a node's best time counts.
_ROUNDS = 3
# The time of these nodes includes that of the nodes inside them, which are timed too.
_HOLDERS = names_with("runs subgraph")
# The profiler writes an event for each node, named with this ending, and then one for the whole run.
_NODE_EVENT_ENDING = "_kernel_time"
_RUN_EVENT = "model_run"


class _Node(NamedTuple):
    name: str
    op: str


def slow_nodes(oracle: Oracle, fast: Recipe, slow: Recipe) -> SlowNodes | None:
    """Return the nodes in which the slow input loses most of its time. A fused node has the runtime's name for it."""
    if oracle.settings.target.runtime != "onnxruntime":
        return None
    runs = _timed_runs(oracle, [fast, slow] * _ROUNDS)
    if len(runs) != 2 * _ROUNDS:
        return None
    fast_runs, slow_runs = runs[0::2], runs[1::2]
    # Subtracting counters leaves only the nodes that got slower.
    extra = _best_times(slow_runs) - _best_times(fast_runs)
    culprits = []
    covered = 0
    for node, microseconds in extra.most_common():
        culprits.append(node)
        covered += microseconds
        if covered > extra.total() / 2:
            return SlowNodes(oracle.variant.working.user_name(culprits[0].name), culprits[0].op, len(culprits) - 1)
    return None


def _timed_runs(oracle: Oracle, recipes: Sequence[Recipe]) -> list[Counter[_Node]]:
    """Run some inputs, and return the microseconds of each node in each run. It is empty if anything fails."""
    with scratch_folder() as scratch:
        with fresh_session(oracle.variant, Served(timings_prefix=str(scratch / "timings"))) as session:
            for recipe in recipes:
                if not session.run(oracle.space.feed(recipe)).ok:
                    return []
            file = session.end_timings()
        return _read_timings(file) if file else []


def _read_timings(file: Path) -> list[Counter[_Node]]:
    """Return the microseconds of each node in each run of ONNX Runtime's profile. An unreadable one has no runs.

    A node with a subgraph is left out, since the nodes inside it are listed too.
    """
    try:
        # The runtime does not escape names, so one with a quote in it spoils the file.
        events = json.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return []
    runs = []
    run: Counter[_Node] = Counter()
    for event in events:
        if event["name"] == _RUN_EVENT:
            runs.append(run)
            run = Counter()
        elif event["name"].endswith(_NODE_EVENT_ENDING):
            node = _Node(event["name"].removesuffix(_NODE_EVENT_ENDING), event["args"]["op_name"])
            if node.op not in _HOLDERS:
                run[node] += event["dur"]
    return runs


def _best_times(runs: Sequence[Counter[_Node]]) -> Counter[_Node]:
    return Counter({node: min(run[node] for run in runs) for node in runs[0]})
