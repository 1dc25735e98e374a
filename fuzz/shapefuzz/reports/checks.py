"""The words for how far each check went, and for why one says nothing."""

from collections.abc import Mapping

from shapefuzz.core.coverage import CheckCoverage
from shapefuzz.core.results import CheckReport, ModelReport
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.text import first_of, shortened
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.reports.symptoms import WORDINGS

_MOST_DIMS_SHOWN = 4
_REASONS = {
    SkipReason.NO_SUITABLE_CASE: "no suitable case ran",
    SkipReason.TOO_LARGE: "the outputs are too large to be compared",
    SkipReason.ALL_RANDOM: "every output depends on a random operator",
    SkipReason.NO_DATA_OUTPUT: "no output follows the inputs' values alone",
    SkipReason.ILL_CONDITIONED: "rounding alone moves the output as much",
    SkipReason.UNSTEADY: "one input gives different results",
    SkipReason.RUN_FAILED: "a run that the check needs did not finish",
    SkipReason.NO_DECLARED_SHAPE: "no output declares a shape",
    SkipReason.FEW_DRAWS: "draws for so small an input can agree by chance",
    SkipReason.NO_BATCH: "no dynamic axis is known to be the batch; --batch-dim names one",
    SkipReason.LONE_SAMPLE: "no batch of more than one sample ran",
    SkipReason.ALIKE_SAMPLES: "the samples are all alike, so it would not show if they mixed",
    SkipReason.NO_BATCH_IN_OUTPUTS: "no output is known to have a row for each sample",
    SkipReason.SECOND_LIST: "every output depends on a second list, whose items may belong to the samples",
    SkipReason.NO_MASK: "no input is known to mark padding; --mask names one",
    SkipReason.UNPLACED_MASK: "it is not known which positions of which input {0!r} hides",
    SkipReason.NO_ROOM_TO_PAD: "the input is too short to be padded, or the model refuses it with or without padding",
    SkipReason.LIKE_PADDING: "the input is all zeros, so it cannot be told from padding",
    SkipReason.NO_STATE: "no output comes back as an input",
    SkipReason.SINGLE_STEP: "a single step cannot be cut into pieces",
    SkipReason.ALIKE_STEPS: "the steps are all alike, so it would not show if they were mixed up",
    SkipReason.UNCLEAR_INPUT: "it is not known what {0!r} should be from one piece to the next",
    SkipReason.DECLARED_FOR_ONE_STEP: "{0!r} is declared for one step, so no call is meant to take the whole",
    SkipReason.RUNS_BACKWARDS: "a recurrent layer runs backwards, so no piece can know enough",
    SkipReason.PIECES_REFUSED: "the model refuses the pieces, or their results do not add up to the whole",
    SkipReason.NO_OPTIMISER_SWITCH: "only ONNX Runtime can turn its optimisation off",
    SkipReason.QUANTISED_MODEL: "the model is quantised, and fused kernels round it differently by design",
    SkipReason.NEEDS_OPTIMISER: "the model does not load with optimisation off",
    SkipReason.NO_REFERENCE: "nothing was given to --compare",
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
    SkipReason.COARSE_CHOICE: "the output follows a choice that coarse numbers can turn",
    SkipReason.TIE: "the two break a tie differently",
    SkipReason.QUANTISATION_LOSS: "quantisation loses much on some values, and little on others",
    SkipReason.NOT_ASKED: "it is not among --checks",
}


def reason_text(verdict: NotChecked) -> str:
    return _REASONS[verdict.reason].format(*verdict.facts)


def check_reports(coverage: Mapping[str, CheckCoverage]) -> dict[str, CheckReport]:
    return {
        kind: CheckReport(each.status, each.up_to, reason_text(each.verdict) if each.verdict else None)
        for kind, each in coverage.items()
    }


def check_rows(report: ModelReport) -> list[tuple[str, str]]:
    """A claim and how far it is known, for each check of the numbers. Claims that stand alike share a row.

    The envelope speaks of errors, so those are left out, as are checks that the model gives nothing to ask of.
    """
    warned = {finding.kind for finding in report.findings if finding.severity == "warning" and not finding.empty_input}
    rows = []
    for kind, check in report.checks.items():
        if kind not in RAISED_KINDS and kind != "empty_output" and check.status != "not_applicable":
            rows.append((WORDINGS[kind].claim, _standing(check, has_warning=kind in warned)))
    return rows


def not_applicable_text(report: ModelReport) -> str | None:
    """One line for the checks that a reader may expect, and that this model gives nothing to ask of."""
    names = {"batch_mixing": "a dynamic batch", "padding_sensitive": "a mask", "step_mismatch": "a cache or state"}
    missing = [name for kind, name in names.items() if kind in report.checks and _does_not_apply(report, kind)]
    return f"not checked, as none was found: {', '.join(missing)}" if missing else None


def _does_not_apply(report: ModelReport, kind: str) -> bool:
    return report.checks[kind].status == "not_applicable"


def _standing(check: CheckReport, has_warning: bool) -> str:
    if check.status == "failed":
        return "no, see above"
    if has_warning:
        return "not always, see the warning"
    if check.status == "proved":
        return "proved for every size"
    if check.reason:
        return f"not checked: {check.reason}"
    sizes = [f"{shortened(label)} {size}" for label, size in check.up_to.items()]
    return f"tested up to {first_of(sizes, _MOST_DIMS_SHOWN)}" if sizes else "tested"
