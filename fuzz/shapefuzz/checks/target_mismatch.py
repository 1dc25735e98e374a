"""Does the compared target, or the reference, give another outcome, other shapes or other values?"""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import agreement, numbers
from shapefuzz.checks.agreement import Line
from shapefuzz.checks.check import Check, Run, Seen, StatedTolerance, Wording
from shapefuzz.checks.divergence import divergence
from shapefuzz.checks.padding_sensitive import real_positions
from shapefuzz.core.verdicts import Caveat, NotChecked, Shape, Statement, Symptom
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.tracing import Tracer, first_node_where
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome, Value

_REPRO = '''\
def difference(expected, got):
    """How two results differ, if they do by more than their number formats explain."""
    if expected.shape != got.shape:
        return f"{list(got.shape)} in place of {list(expected.shape)}"
    if expected.dtype.kind in "OSU" or (expected.dtype.kind in "biu" and got.dtype.kind in "biu"):
        return None if np.array_equal(expected.astype(got.dtype), got) else "other values"
    expected, got = (side if side.dtype.kind == "c" else side.astype(float) for side in (expected, got))
    if (np.isfinite(expected) & ~np.isfinite(got)).any():
        return "NaN or infinity"
    both = np.isfinite(expected) & np.isfinite(got)
    gaps, sizes = abs(expected[both] - got[both]), abs(expected[both])
{% if symptom.line.overall %}
    gap, size = (np.sqrt(np.sum(values**2) / max(1, values.size)) for values in (gaps, sizes))
{% else %}
    gap, size = gaps.max(initial=0), sizes.max(initial=0)
{% endif %}
    if gap > {{ symptom.line.absolute }} + {{ symptom.line.relative }} * size:
        return f"values that are off by {gap:.3g}"


{% if symptom.is_stored %}
def fault():
    """What the reference returned is stored beside the inputs."""
    import onnx

    output = {{ symptom.output | literal }}
    stored = {tensor.name: tensor for tensor in map(onnx.load_tensor, INPUTS.glob("output_*.pb"))}
    if how := difference(onnx.numpy_helper.to_array(stored[output]), load()(read_feed())[output]):
        return f"against the reference, {output} has {how}"
{% else %}
{% with target = record.compare, function = "load_other" %}
{% include "runtimes/" ~ target.runtime ~ ".py.j2" %}
{% endwith %}


def other_side(folder):
    run, feed = load_other(), read_feed()
    Path(folder, "loaded").touch()
    results = run(feed)
{% if symptom.output %}
    result = results[{{ symptom.output | literal }}]
    np.save(Path(folder, "result.npy"), result.astype(str) if result.dtype == object else result)
{% endif %}
    sys.exit(0)


def fault():
    """The second target runs in a process of its own, since it may crash or need another environment."""
    import subprocess
    import tempfile

    if sys.argv[1:2] == ["other"]:
        other_side(sys.argv[2])
    ours = load()(read_feed())
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("COMPARE_PYTHON", sys.executable), __file__, "other", folder, *sys.argv[1:]]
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
        output, theirs = {{ symptom.output | literal }}, np.load(Path(folder, "result.npy"))
    if how := difference(theirs, ours[output]):
        return f"against the second target, {output} has {how}"
    if theirs.dtype.kind == "f" and (np.isfinite(ours[output]) & ~np.isfinite(theirs)).any():
        return f"on the second target, {output} has NaN or infinity"
{% endif %}
{% endif %}
'''
# The other target has hung, and is not merely slower, once it has taken this many times as long.
_HANG_FACTOR = 100


@dataclass(frozen=True, kw_only=True)
class Mismatch(Symptom):
    kind: str = "target_mismatch"
    # Who disagrees, and where the other result comes from, as in "on OpenVINO 2025.0".
    sides: str
    there: str
    at_node: str
    line: Line
    stated: StatedTolerance
    # For a converted file: what it calls each input and output, and the order of its axes.
    layouts: Mapping[str, Any]
    # A case holds the other side's outputs, in place of a way to run it.
    is_stored: bool
    status: str = "ok"

    @property
    def manner(self) -> Hashable:
        return self.status

    @property
    def is_diffuse(self) -> bool:
        return self.line.overall and isinstance(self, OtherValues)


@dataclass(frozen=True, kw_only=True)
class FailsThere(Mismatch):
    message: str

    TEMPLATE = "it returns a result, but fails {there}: {message}"


@dataclass(frozen=True, kw_only=True)
class OtherShape(Mismatch):
    ours: Shape | None
    theirs: Shape | None

    TEMPLATE = "output {output!r} is {ours}, but {theirs} {there}"


class NotFiniteThere(Mismatch):
    TEMPLATE = "output {output!r} holds NaN or infinity {there}"


class NotFiniteHere(Mismatch):
    TEMPLATE = "output {output!r} holds NaN or infinity where it is finite {there}"


@dataclass(frozen=True, kw_only=True)
class OtherValues(Mismatch):
    gap: float

    TEMPLATE = "output {output!r} is off by {gap:.2g} from its value {there}"


@dataclass(frozen=True)
class WorksThere(Statement):
    there: str

    TEMPLATE = "the same input gives a result {there}"


class OnlyTheExportFails(WorksThere):
    TEMPLATE = "the same input gives a result {there}, so the fault came with the export"


@dataclass(frozen=True)
class FailsThereToo(Statement):
    there: str

    TEMPLATE = "the same input fails {there} too"


@dataclass(frozen=True)
class BothRefuse(Caveat):
    there: str
    message: str

    TEMPLATE = "the same input fails {there} too, so this is no fault of the export: {message}"


def second_opinion(variant: Variant, feed: Feed) -> Statement | None:
    """What the other side does with a feed on which the model raised. A `Caveat` makes that error a warning."""
    if variant.executor.other is None or not (compared := Compared(variant)).can_run:
        return None
    theirs = next(compared.readings(feed))[0]
    if isinstance(theirs, NotChecked) or theirs.at_load or theirs.status not in ("ok", "error"):
        return None
    if compared.reference is None:
        return (WorksThere if theirs.ok else FailsThereToo)(compared.there)
    return OnlyTheExportFails(compared.there) if theirs.ok else BothRefuse(compared.there, theirs.said)


def rules_out(variant: Variant) -> NotChecked | None:
    compared = Compared(variant)
    if compared.runner.target.is_implied and not (loaded := compared.runner.load(compared.program)).ok:
        return NotChecked(f"the model does not load on the CPU: {loaded.said.rstrip('.')}")
    return None if compared.can_run else NotChecked("the converted file's inputs cannot be made from this model's")


def detect(run: Run) -> Seen:
    compared = Compared(run.variant)
    if not compared.can_run:
        yield NotChecked("the converted file's inputs cannot be made from this model's")
        return
    # Where the layout is open, the reading that agrees is the right one.
    verdict = min(
        (_judge(compared, run, theirs, layouts) for theirs, layouts in compared.readings(run.feed)),
        key=lambda verdict: (verdict.seen is not None, verdict.error or 0),
    )
    tally = run.variant.executor.tally
    if run.variant.is_original and isinstance(verdict.seen, NotChecked):
        tally.missed(run.feed, verdict.seen.reason)
    elif run.variant.is_original and verdict.error is not None:
        tally.measured(run.feed, verdict.error, verdict.line)
    if verdict.seen:
        yield verdict.seen


@dataclass(frozen=True)
class _Verdict:
    seen: Symptom | NotChecked | None
    # None if there was no element to compare.
    error: float | None = None
    line: float = 0


def _judge(compared: Compared, run: Run, theirs: Outcome | NotChecked, layouts: Mapping[str, Any]) -> _Verdict:
    if isinstance(theirs, NotChecked):
        return _Verdict(theirs)
    loss = agreement.loss_of(compared, theirs.outputs)
    line = agreement.line_for(loss, run.stated)
    facts: dict[str, Any] = {
        "sides": "the model and its reference" if compared.reference else "the two targets",
        "there": compared.there,
        # A reference shows only some of its values, so the node is as near as they allow.
        "at_node": "is where the two stop matching" if compared.reference else "is the first to differ",
        "line": line,
        "stated": run.stated,
        "layouts": layouts,
        "is_stored": compared.reference is not None,
    }
    if not theirs.ok:
        return _Verdict(_when_it_fails(compared, run, theirs, facts), math.inf, line.relative)
    errors, unchecked = [], None
    pairs = list(_pairs(run.variant, run.outcome, theirs))
    run.variant.executor.tally.outputs.update(name for name, _, _ in pairs)
    for name, value, expected in pairs:
        seen = _difference(name, value, expected, facts)
        if isinstance(seen, Symptom):
            seen = _excuse(compared, run, name, expected, loss, facts) or seen
        if isinstance(seen, Symptom):
            error = line.error(expected.data, value.data) if isinstance(seen, OtherValues) else math.inf
            return _Verdict(seen, error, line.relative)
        unchecked = unchecked or seen
        if seen is None and not value.is_empty:
            errors.append(line.error(expected.data, value.data))
    if compared.reference and not pairs:
        unchecked = NotChecked("no output is a tensor on both sides and free of chance")
    return _Verdict(unchecked, max(errors, default=None), line.relative)


def _when_it_fails(compared: Compared, run: Run, theirs: Outcome, facts: Mapping[str, Any]) -> Symptom | NotChecked:
    tally = run.variant.executor.tally
    is_other_work = compared.reference is not None or compared.runner.target.is_implied
    is_merely_slow = theirs.status == "hang" and (is_other_work or theirs.seconds < _HANG_FACTOR * run.outcome.seconds)
    if theirs.at_load or theirs.status == "out_of_memory" or is_merely_slow:
        return NotChecked("it does not finish within --timeout and --memory")
    if compared.reference is None:
        return FailsThere(message=theirs.said, status=theirs.status, **facts)
    tally.refusal = tally.refusal or (run.feed, theirs.said)
    return NotChecked("the reference raises")


def _pairs(variant: Variant, ours: Outcome, theirs: Outcome) -> Iterator[tuple[str, Value, Value]]:
    for name, value in ours.outputs.items():
        other = theirs.outputs.get(name)
        if other and name not in variant.random_values and None not in (value.shape, other.shape):
            yield name, value, other


def _difference(name: str, value: Value, expected: Value, facts: Mapping[str, Any]) -> Mismatch | NotChecked | None:
    if (value.dtype == "string") != (expected.dtype == "string"):
        return NotChecked("one side returns text, and the other numbers")
    if value.shape != expected.shape:
        return OtherShape(output=name, ours=value.shape, theirs=expected.shape, **facts)
    if not (numbers.is_array(value) and numbers.is_array(expected)):
        return numbers.TOO_LARGE
    if value.has_nan or value.has_inf or expected.has_nan or expected.has_inf:
        ours, theirs = (np.isfinite(side.data.astype(complex)) for side in (value, expected))
        if (theirs & ~ours).any():
            return NotFiniteHere(output=name, **facts)
        if (ours & ~theirs).any() and not facts["is_stored"]:
            return NotFiniteThere(output=name, **facts)
        if not theirs.any():
            return NotChecked("the output to compare with is not finite")
    if facts["line"].is_crossed(expected.data, value.data):
        return OtherValues(output=name, gap=numbers.gap(expected.data, value.data), **facts)
    return None


def _excuse(
    compared: Compared, run: Run, name: str, expected: Value, loss: agreement.Loss, facts: Mapping[str, Any]
) -> NotChecked | None:
    def theirs_on(feed: Feed) -> Value | None:
        outcome = next(compared.readings(feed))[0]
        return None if isinstance(outcome, NotChecked) else outcome.outputs.get(name)

    def differs(feed: Feed) -> bool | None:
        ours, theirs = run.variant.run(feed, data=True).outputs.get(name), theirs_on(feed)
        return isinstance(_difference(name, ours, theirs, facts), Symptom) if ours and theirs else None

    if (
        compared.reference
        and (again := theirs_on(run.feed))
        and isinstance(_difference(name, again, expected, facts), Symptom)
    ):
        return NotChecked("the reference gives different results for one input")
    if not (numbers.is_array(expected) and numbers.is_array(run.outcome.outputs[name])):
        return None
    ours = run.outcome.outputs[name]
    for real in real_positions(run.variant, run.feed, ours.data.shape) if ours.shape == expected.shape else ():
        if real.any() and not _difference(name, Value.of(ours.data[real]), Value.of(expected.data[real]), facts):
            return NotChecked("the two differ only at positions that the mask hides")
    return agreement.excuse(run, name, expected, loss, differs)


def locate(variant: Variant, feed: Feed, symptom: Mismatch) -> Symptom | None:
    executor = variant.executor
    if executor.reference and symptom.output:
        # A case that is too large to trace must not become a finding of its own.
        if found := divergence(variant, feed, symptom.output, symptom.line):
            executor.tally.nodes[symptom.output] = found.node
        return dataclasses.replace(symptom, node=executor.tally.nodes.get(symptom.output))
    if executor.converted:  # its nodes are not ours
        return symptom
    if isinstance(symptom, FailsThere) and symptom.status == "error" and executor.other:
        # Optimisation can move an error to a later node, so ask without it first.
        for optimise in (False, True):
            said = executor.other.run(variant.program(optimise), variant.own_inputs(feed)).message
            if named := [name for name in messages.named_nodes(said) if name in variant.graph.nodes]:
                return dataclasses.replace(symptom, node=named[0], message=messages.essence(said))

    def differs(part: Variant) -> bool:
        ours = part.run(feed, data=True)
        return ours.ok and any(isinstance(seen, Symptom) for seen in detect(Run(part, feed, ours, symptom.stated)))

    node = first_node_where(
        variant, [symptom.output] if symptom.output else [port.name for port in variant.outputs], differs
    )
    if node is not None and symptom.output and numbers.jumps(node, Tracer(variant, node.input)(feed) or {}):
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)


_WORDING = Wording("{sides} disagree", "{at_node}", "that of the exporter or converter, or of one of the runtimes")
# Every case is compared, since that is what --compare asks for.
CHECK = Check(Mismatch.kind, _WORDING, _REPRO, detect, locate, rules_out, compares=True, needs_reference=True)
