"""The formula of where a model runs, for programs and for people."""

from hypothesis_onnx.analysis import Reason
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.signature import ITEMS
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, all_of, equal
from hypothesis_onnx.shapes.sizes import text, variable
from shapefuzz.core.coverage import RunsWhen
from shapefuzz.core.results import EnvelopeReport
from shapefuzz.core.text import shortened
from shapefuzz.reports.filling import Describe
from shapefuzz.reports.rules import limits_text, sizes_text

BLIND_SPOTS = {
    Reason.UNKNOWN_OPERATOR: "shapefuzz does not know which sizes {} takes",
    Reason.RULE_FAILED: "{} is used in a way that shapefuzz does not know ({})",
    Reason.DEPENDS_ON_DATA: "whether {} runs may depend on the values",
    Reason.STALE_SHAPE: "the shape that the file stores for {} may differ from the computed one",
    Reason.TOO_COMPLEX: "the sizes at {} are too complex to follow",
    Reason.UNPREDICTABLE: "what the runtime does at {} is not known for some sizes",
    Reason.NOT_INTEGER: "the sizes at {} are computed in floating point",
}


def envelope_report(runs: RunsWhen, space: Space, describe: Describe) -> EnvelopeReport:
    """Return the report's entry on where a model runs: as a formula, in words, and with how that is known."""
    return EnvelopeReport(
        formula=runs.formula.text(space.plain_names),
        variables=_variables(space, runs.variables),
        basis="proved" if runs.is_proved else "observed",
        summary=_summary(runs, space),
        confirmed=runs.confirmed,
        remark=_remark(runs, describe),
    )


def _variables(space: Space, used: frozenset[str]) -> dict[str, dict[str, str | int]]:
    """Where each name in a formula stands in the inputs."""
    places: dict[str, dict[str, str | int]] = {}
    for axis, name in space.identifiers().items():
        if space.labels[axis] in used:
            places[name] = {"input": axis.input, "axis": "items" if axis.position == ITEMS else axis.position}
    for flag, name in space.flags.items():
        if flag in used:
            places[space.plain_names[flag]] = {"input": name}
    return places


def _summary(runs: RunsWhen, space: Space) -> str:
    """The words that follow "runs when". They are empty for a model with no dynamic dim and no limit."""
    fixed = all_of(equal(variable(label), tie.size) for label, tie in space.ties.items() if isinstance(tie.size, int))
    limits = runs.limits & fixed
    if limits == FALSE:
        return "(never: it fails at every size)"
    if limits == TRUE and not space.dims:
        return ""
    words = "sizes are 1 or more" if limits == TRUE else limits_text(limits, space)
    if steps := space.generation:
        words += f", and the values of {shortened(steps.input)!r} stay under {steps.rows}"
    elif limits == TRUE and runs.is_proved:
        has_ties = any(label != text(tie.size, space.reading_order) for label, tie in space.ties.items())
        ties = ", apart from the ties between dims" if has_ties else ""
        words = f"sizes are anything from 1 up{ties} (the proof does not cover 0)"
    if runs.assumes_no_padding:
        words += " (an input with padding may be longer)"
    if runs.has_other_errors:
        words += ", apart from the errors above" if limits == TRUE else ", apart from the other errors above"
    return words


def _remark(runs: RunsWhen, describe: Describe) -> str | None:
    """Say what keeps the formula from being a proof for this target, if anything does."""
    if spot := runs.blind_spot:
        if spot.reason is Reason.DEPENDS_ON_DATA and not runs.is_blinded_by_values:
            return f"shapefuzz cannot follow the numbers that reach {describe(spot.node)}"
        return BLIND_SPOTS[spot.reason].format(describe(spot.node), spot.error)
    if runs.disputed:
        where = f" at {sizes_text(runs.disputed.sizes)}" if runs.disputed.sizes else ""
        if runs.was_to_fail:
            return f"the model ran{where}, though by the graph it should fail"
        return f"the model failed{where}, though by the graph it should run"
    return None if runs.is_of_target else "the proof is of ONNX Runtime's CPU provider, and not of this target"
