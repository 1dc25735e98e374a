"""Does the compared target give another outcome, other shapes or other values?"""

import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import numbers
from shapefuzz.checks.check import Check, Run, Seen, StatedTolerance, Wording
from shapefuzz.core.verdicts import NotChecked, Shape, Symptom
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.tracing import Tracer, first_node_where
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

_REPRO = '''\
{% with target = record.compare, function = "load_other" %}
{% include "runtimes/" ~ target.runtime ~ ".py.j2" %}
{% endwith %}


{% include "checks/difference.py.j2" %}
def other_side(folder):
    run, feed = load_other(), np.load(Path(folder, "feed.npz"))
    Path(folder, "loaded").touch()
    results = run({name: feed[f"arr_{place}"] for place, name in enumerate({{ inputs | literal }})})
    wanted = {{ ([symptom.output] if symptom.output else []) | literal }}
    np.savez(Path(folder, "results.npz"), *[results[name] for name in wanted])
    sys.exit(0)


def fault():
    """The second target runs in a process of its own, since it may crash or need another environment."""
    import subprocess
    import tempfile

    if sys.argv[1:2] == ["other"]:
        other_side(sys.argv[2])
    feed = read_feed()
    ours = load()(feed)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "feed.npz"), *[feed[name] for name in {{ inputs | literal }}])
        command = [os.environ.get("COMPARE_PYTHON", sys.executable), __file__, "other", folder]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout={{ seconds | literal }}
            )
        except subprocess.TimeoutExpired as error:
            return f"the second target gives no result after {error.timeout:g} s"
        if not Path(folder, "loaded").exists():
            raise RuntimeError(f"the second target does not start; set COMPARE_PYTHON. {done.stdout}")
        if done.returncode:
            return f"only the second target fails, with status {done.returncode}: {done.stdout.partition(': ')[2]}"
{% if symptom.output %}
        output = {{ symptom.output | literal }}
        with np.load(Path(folder, "results.npz")) as results:
            theirs = results["arr_0"]
    overflows = theirs.dtype.kind == "f" and np.isfinite(ours[output]).all() and not np.isfinite(theirs).all()
    if how := difference(ours[output], theirs) or (overflows and "NaN or infinity"):
        return f"on the second target, {output} has {how}"
{% endif %}
'''
_FLOAT32_TOLERANCE = (1e-4, 1e-3)
_FLOAT16_TOLERANCE = (2e-3, 2e-2)
# The other target has hung, and is not merely slower, once it has taken this many times as long.
_HANG_FACTOR = 100


@dataclass(frozen=True, kw_only=True)
class Mismatch(Symptom):
    kind: str = "target_mismatch"
    # The title of the other target.
    there: str
    tolerance: numbers.Tolerance
    stated: StatedTolerance
    # For a converted file: what it calls each input and output, and the order of its axes.
    layouts: Mapping[str, Any]
    status: str = "ok"

    @property
    def manner(self) -> Hashable:
        return self.status


@dataclass(frozen=True, kw_only=True)
class FailsThere(Mismatch):
    message: str

    TEMPLATE = "it fails on {there}: {message}"


@dataclass(frozen=True, kw_only=True)
class OtherShape(Mismatch):
    ours: Shape | None
    theirs: Shape | None

    TEMPLATE = "output {output!r} is {ours}, but {theirs} on {there}"


class NotFiniteThere(Mismatch):
    TEMPLATE = "output {output!r} holds NaN or infinity on {there}"


@dataclass(frozen=True, kw_only=True)
class OtherValues(Mismatch):
    gap: float

    TEMPLATE = "output {output!r} is off by {gap:.2g} on {there}"


def rules_out(variant: Variant) -> NotChecked | None:
    return (
        None
        if Compared(variant).can_run
        else NotChecked("the converted file's inputs cannot be made from this model's")
    )


def compares_values(compared: Compared) -> bool:
    """Each runtime rounds a quantised model in its own way."""
    return not compared.description.get("quantised") and numbers.QUANTISED_OPS.isdisjoint(compared.variant.graph.ops)


def detect(run: Run) -> Seen:
    compared = Compared(run.variant)
    if not compared.can_run or not compared.takes(run.feed):
        yield NotChecked("the converted file does not take these sizes")
        return
    first = None
    for theirs, layouts in compared.readings(run.feed):
        if (seen := _difference(compared, run, theirs, layouts)) is None:
            return
        first = first or seen
    if first:
        yield first


def _difference(
    compared: Compared, run: Run, theirs: Outcome, layouts: Mapping[str, Any]
) -> Symptom | NotChecked | None:
    variant, feed, ours, stated = run
    limit = numbers.tolerance(run, *(_FLOAT16_TOLERANCE if compared.description.get("float16") else _FLOAT32_TOLERANCE))
    there = compared.runner.target.title(compared.runner.version)
    facts: dict[str, Any] = {"there": there, "tolerance": limit, "stated": stated, "layouts": layouts}
    if not theirs.ok:
        is_merely_big = theirs.status == "hang" and theirs.seconds < _HANG_FACTOR * ours.seconds
        if theirs.at_load or theirs.status == "out_of_memory" or is_merely_big:
            return NotChecked("the other target did not finish")
        return FailsThere(message=messages.essence(theirs.message), status=theirs.status, **facts)
    for name, value in ours.outputs.items():
        other, moved = theirs.outputs.get(name), float("inf")
        if other is None or name in variant.random_values or not numbers.is_array(value):
            continue
        if other.shape != value.shape:
            seen: Mismatch = OtherShape(output=name, ours=value.shape, theirs=other.shape, **facts)
        elif (other.has_nan or other.has_inf) and not (value.has_nan or value.has_inf):
            seen = NotFiniteThere(output=name, **facts)
        elif compares_values(compared) and limit.differ(value, other):
            moved = numbers.gap(value.data, other.data)
            seen = OtherValues(output=name, gap=moved, **facts)
        else:
            continue
        if not numbers.is_noise(variant, feed, name, value, moved):
            return seen
    return None


def locate(variant: Variant, feed: Feed, symptom: Mismatch) -> Symptom | None:
    if variant.executor.converted:  # its nodes are not ours
        return symptom
    if symptom.output is None:
        theirs = next(Compared(variant).readings(feed))[0]
        if named := next((name for name in messages.named_nodes(theirs.message) if name in variant.graph.nodes), None):
            return dataclasses.replace(symptom, node=named)

    def differs(part: Variant) -> bool:
        ours = part.run(feed, data=True)
        return ours.ok and any(isinstance(seen, Symptom) for seen in detect(Run(part, feed, ours, symptom.stated)))

    node = first_node_where(
        variant, [symptom.output] if symptom.output else [port.name for port in variant.outputs], differs
    )
    if node is not None and symptom.output and numbers.jumps(node, Tracer(variant, node.input)(feed) or {}):
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)


_WORDING = Wording(
    "the two targets disagree", "is the first to differ", "that of the converter, or of one of the two runtimes"
)
# Every case is compared, since that is what --compare asks for.
CHECK = Check(Mismatch.kind, _WORDING, _REPRO, detect, locate, rules_out, compares=True, needs_reference=True)
