"""The words for how far each check went, and for why one says nothing."""

from collections.abc import Mapping
from typing import NamedTuple

from shapefuzz.core.coverage import CheckCoverage
from shapefuzz.core.results import CheckReport, ModelReport
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.text import first_of, listed
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.reports.rules import sizes_text
from shapefuzz.reports.symptoms import WORDINGS

_MOST_DIMS_SHOWN = 5
# The order of the rows.
_LABELS = ("failed", "warning", "proved", "tested", "not checked")
# "Runs when" and the findings speak for these checks, so they get a row only if they were left out.
_SAID_ELSEWHERE = frozenset({*RAISED_KINDS, "empty_output", "ignored_input", "interface"})
# Most models give these checks nothing to ask, so they have short names for the row that lists them.
_TOPICS = {
    "batch_mixing": "batches",
    "padding_sensitive": "padding",
    "step_mismatch": "feeding in pieces",
    "target_mismatch": "a reference",
}
_REASONS = {
    SkipReason.NO_SUITABLE_CASE: "no input that could show it was run",
    SkipReason.TOO_LARGE: "the outputs are too large to be compared",
    SkipReason.ALL_RANDOM: "every output depends on a random operator",
    SkipReason.NO_DATA_OUTPUT: "no output depends on the inputs' values alone",
    SkipReason.ILL_CONDITIONED: "rounding alone moves the output as much",
    SkipReason.UNSTEADY: "one input gives different results",
    SkipReason.RUN_FAILED: "a run that the check needs did not finish",
    SkipReason.NO_DECLARED_SHAPE: "no output declares a shape",
    SkipReason.FEW_DRAWS: "the input is so small that two random results can agree by chance",
    SkipReason.NO_BATCH: "no dynamic batch was found; see --batch-dim",
    SkipReason.LONE_SAMPLE: "no batch of more than one sample ran",
    SkipReason.ALIKE_SAMPLES: "the samples are all alike, so it would not show if they mixed",
    SkipReason.NO_BATCH_IN_OUTPUTS: "no output is known to have a row for each sample",
    SkipReason.SECOND_LIST: "every output depends on a second list, whose items may belong to the samples",
    SkipReason.FAINT_MIXING: "a sample's result changes with the other samples, though by less than the tolerance",
    SkipReason.REGROUPED: "node {0!r} seems to regroup them at sizes that run, and no batch was compared there",
    SkipReason.STRAY_INDICES: "node {0!r} fails on some inputs, and on others its indices may reach another sample",
    SkipReason.NO_CUTOFF: "no unrolled loop or baked window was found in the graph",
    SkipReason.NO_MASK: "no mask was found; see --mask",
    SkipReason.UNPLACED_MASK: "shapefuzz could not tell which positions the mask {0!r} hides",
    SkipReason.NO_ROOM_TO_PAD: "that takes the same input at two lengths, and no such pair could be compared",
    SkipReason.LIKE_PADDING: "the input is all zeros, so it cannot be told from padding",
    SkipReason.ONLY_IN_FRONT: "padding behind a text changes a result, and padding in front did not, so pad in front",
    SkipReason.ONLY_HIDDEN_IDS: "other masked ids changed nothing, but no input could be compared at two lengths",
    SkipReason.NO_STATE: "no cache or state was found",
    SkipReason.ONE_LENGTH: "only one length of input is allowed, so it cannot be cut into pieces",
    SkipReason.SINGLE_STEP: "a single step cannot be cut into pieces",
    SkipReason.ALIKE_STEPS: "the steps are all alike, so it would not show if they were mixed up",
    SkipReason.UNCLEAR_INPUT: "it is not known what {0!r} should be from one piece to the next",
    SkipReason.DECLARED_FOR_ONE_STEP: "{0!r} is declared for one step, so no call is meant to take the whole",
    SkipReason.RUNS_BACKWARDS: "a recurrent layer runs backwards, so no piece can know enough",
    SkipReason.PIECES_REFUSED: "no way was found to cut the input into pieces whose results add up to the whole",
    SkipReason.NO_OPTIMISER_SWITCH: "only ONNX Runtime can turn its optimisation off",
    SkipReason.QUANTISED_MODEL: "the model is quantised, and fused kernels round it differently by design",
    SkipReason.NEEDS_OPTIMISER: "the model does not load with optimisation off",
    SkipReason.NO_REFERENCE: "--compare was not given",
    SkipReason.NO_CPU_LOAD: "the model does not load on the CPU: {0}",
    SkipReason.INPUTS_DO_NOT_CONVERT: "the converted file's inputs cannot be made from this model's",
    SkipReason.OTHER_FIXED_SIZES: "the compared file has other fixed sizes",
    SkipReason.REFERENCE_TOO_SLOW: "it does not finish within --timeout and --memory",
    SkipReason.REFERENCE_RAISES: "the reference raises",
    SkipReason.REFERENCE_UNSTEADY: "the reference gives different results for one input",
    SkipReason.REFERENCE_NOT_FINITE: "the output to compare with is not finite",
    SkipReason.NO_STORED_ANSWER: "the case stores no answer for this input and these outputs; give --compare",
    SkipReason.NO_COMMON_OUTPUT: "no output is a tensor on both sides and free of chance",
    SkipReason.TEXT_AND_NUMBERS: "one side returns text, and the other numbers",
    SkipReason.ONLY_HIDDEN_POSITIONS: "the two differ only at positions that the mask hides",
    SkipReason.COARSE_CHOICE: "the output depends on a choice, such as an ArgMax, that rounding can change",
    SkipReason.TIE: "the two break a tie differently",
    SkipReason.QUANTISATION_LOSS: "quantisation loses much on some values, and little on others",
    SkipReason.NOT_ASKED: "--checks leaves that out",
}


def reason_text(verdict: NotChecked) -> str:
    return _REASONS[verdict.reason].format(*verdict.facts)


def check_reports(coverage: Mapping[str, CheckCoverage]) -> dict[str, CheckReport]:
    reports = {}
    for kind, each in coverage.items():
        reason = reason_text(each.verdict) if each.verdict else None
        reports[kind] = CheckReport(each.status, each.up_to, reason, only_at=each.only_at)
    return reports


class CheckRow(NamedTuple):
    """A line of the report, which reads on from its label, as in "tested" "that results are finite"."""

    label: str
    text: str


def check_rows(report: ModelReport) -> list[CheckRow]:
    """Say how far each check of the results went. Checks that stand alike share a row."""
    warned = {finding.kind for finding in report.findings if finding.severity == "warning" and not finding.empty_dims}
    claims: dict[_Standing, list[str]] = {}
    inapplicable = []
    for kind, check in report.checks.items():
        claim = WORDINGS[kind].claim
        if kind in _SAID_ELSEWHERE and check.status != "not_checked":
            continue
        if check.status == "not_applicable":
            topic = _TOPICS.get(kind, f"whether {claim}")
            inapplicable.append(f"{topic} ({check.reason})")
        else:
            claims.setdefault(_standing(check, has_warning=kind in warned), []).append(claim)
    rows = [_row(standing, alike) for standing, alike in claims.items()]
    if inapplicable:
        rows.append(CheckRow("not checked", ", ".join(inapplicable)))
    return sorted(rows, key=lambda row: _LABELS.index(row.label))


class _Standing(NamedTuple):
    label: str
    # How far it goes, or why it was not checked.
    detail: str = ""


def _standing(check: CheckReport, has_warning: bool) -> _Standing:
    """Return the label and the detail of the row that a check belongs in."""
    if check.status == "failed":
        return _Standing("failed")
    if has_warning:
        return _Standing("warning")
    if check.status == "proved" and check.only_at:
        return _Standing("proved", f"though the model runs only at {sizes_text(check.only_at)}")
    if check.status == "proved":
        return _Standing("proved", "for every size at which the model runs")
    if check.reason:
        return _Standing("not checked", check.reason)
    sizes = [sizes_text({label: size}) for label, size in check.up_to.items() if label not in check.only_at]
    reach = [f"only at {sizes_text(check.only_at)}"] if check.only_at else []
    if sizes:
        caution = " (not all at once)" if check.is_one_dim_at_a_time else ""
        reach.append(f"up to {first_of(sizes, _MOST_DIMS_SHOWN)}{caution}")
    return _Standing("tested", ", ".join(reach))


def _row(standing: _Standing, claims: list[str]) -> CheckRow:
    """Return the row for the checks that share a standing. Each claim is what one of them holds to be true."""
    label, detail = standing
    if label == "not checked":
        return CheckRow(label, f"whether {listed(claims, 'or')}: {detail}")
    if label == "proved":
        return CheckRow(label, f"that {listed(claims)}, {detail}")
    if label == "tested":
        return CheckRow(label, f"{detail}: {listed(claims)}" if detail else f"that {listed(claims)}")
    checks = "the checks" if len(claims) > 1 else "the check"
    start = checks if label == "failed" else f"from {checks}"
    return CheckRow(label, f"{start} that {listed(claims)}; see above")
