"""The words for a repair: in the report of `shapefuzz fix`, and in the `fix` line of a finding."""

import string
from collections.abc import Iterable, Mapping
from pathlib import Path

from rich.text import Text

from shapefuzz.core.events import Event, Finished
from shapefuzz.core.repairs import Doubt, Edit, FixReport, NoRepairError, Note, Obstacle, Suggestion, Verification
from shapefuzz.core.results import ModelReport
from shapefuzz.core.text import count, printable, shell_word
from shapefuzz.reports.statements import Describe
from shapefuzz.reports.terminal import TerminalReport, show_error

_EXPORT = "Export again with that axis dynamic"
_TEXTS: dict[Edit | Doubt | Obstacle | Verification, str] = {
    Edit.NUMBERS: "{node}: {0} becomes {1}",
    Edit.REPLACED: "{node} becomes {0}",
    Edit.NAMES_AXES: "{node} drops only the axes {0}",
    Edit.MOVES_BATCH: "{node}: the batch is moved, from {0} to {1}",
    Edit.REPEATS_CONSTANT: "{node}: a constant of shape {0} becomes {1}",
    Edit.COUNTS_ROWS: "{node}: its indices count the rows of the batch",
    Edit.DROPS_STORED_SHAPES: "the stored shapes of inner values (value_info) are dropped",
    Edit.DECLARES: "the declared type of {0!r} becomes {1}",
    Verification.WILDCARD_AS_ONE: "the file does not load, "
    "so the original below is the file with each first -1 of two read as 1",
    Verification.SAME_NUMBERS: "the same numbers as the original, at {all:inputs}",
    Verification.ROWS_ALONE: "each row as the original gives it for that row alone, at batch {all:list}",
    Verification.LIKE_REFERENCE: "the same numbers as the reference, at {all:inputs}",
    Doubt.UNCONFIRMED: "nothing confirms the numbers where {0} is not {1}; "
    "give --compare the source, or a second export with another {0}",
    Doubt.GUESSED: "{node}: that {0} means {1} is a guess",
    Doubt.MAY_BE_A_SIZE: "{node}: its constant {0} is kept, but may have been computed from {1}",
    Doubt.MAY_FOLLOW: "{node}: {0} is kept, but may have been computed from the size of its input {1}",
    Doubt.CUT_TABLE: "{node}: a constant that was folded at {0} {1} is cut to its first entries, and cannot grow",
    Doubt.WILDCARDS: "{node}: the first -1 of {0} is read as the batch, and the file does not rule out another size",
    Doubt.BATCH_AXIS: "{0!r} is now {1}, but at batch 1 the file does not show on which axis the batch belongs",
    Doubt.OTHER_RANK: "{0!r} had the shape {1}, and now has {2} for the same input",
    Doubt.OVERRULES: "the original also runs where {0} is above 1, and what it gives there is taken to be wrong",
    Doubt.ROWS_ALIKE: "the rows were not verified, since no two inputs gave different answers; add --sample FILE",
    Doubt.RANDOM: "{0!r} was not verified, since it comes from a random operator",
    Doubt.QUANTISED: "rows of {0!r} differ from the same rows alone; dynamic quantisation shares one scale among them",
    Doubt.NOT_COMPARED: "{0!r} was not verified: it is no tensor, is too large, or has a size that the values decide",
    Obstacle.PINS: "no edit was found that lets {node} take another {0}; with the dims freed it gets {1}. " + _EXPORT,
    Obstacle.FOLDED_TABLE: "{node} has a constant of shape {1} that holds values for the traced {0} alone. "
    "Export again with that axis dynamic, and compute the constant from the input's shape",
    Obstacle.MIXES_ROWS: "with the batch freed, {node} would get {1} and work across its rows. "
    "Make it work on each row and export again, or if that axis is no batch, give the source as --compare",
    Obstacle.NOT_COMPUTABLE: "{node} needs a size that cannot be built from this opset's integer nodes. " + _EXPORT,
    Obstacle.FAILS: "the mended graph fails at {0:input}: {1}. " + _EXPORT,
    Obstacle.CHANGES_NUMBERS: "the mended graph changes {0!r} at {1:input}, where the original works. " + _EXPORT,
    Obstacle.ROWS_DIFFER: "in the mended graph at {1:input}, rows of {0!r} differ from the original's answers "
    "for them alone. Make the model work on each row, and export it with a dynamic batch",
    Obstacle.UNLIKE_REFERENCE: "no reading that was tried gives the reference's {0!r} at {1:input}. "
    "Check that the reference has the same weights, or export again with that axis dynamic",
    Obstacle.NO_INPUT: "no generated input runs, so no repair can be verified. See why with `shapefuzz run`",
    Obstacle.NOTHING_TO_REPAIR: "no baked size was found. To free a fixed axis, add --relax {0}",
}
_MOST_INPUTS = 2
# Of a refusal, and of a finding's `then` lines.
_MOST_MENTIONED = 3


class _Filler(string.Formatter):
    def format_field(self, value: object, format_spec: str) -> str:
        if format_spec == "input" and isinstance(value, Mapping):
            return ", ".join(f"{name}{list(shape)}" for name, shape in list(value.items())[:_MOST_INPUTS])
        if format_spec in ("inputs", "list") and isinstance(value, tuple):
            items = dict.fromkeys(self.format_field(item, "input") for item in value)
            return ("; " if format_spec == "inputs" else ", ").join(items)
        return str(value)


def remark_texts(remarks: Iterable[Note], describe: Describe) -> tuple[str, ...]:
    return tuple(
        _Filler().format(
            _TEXTS[remark.what], *remark.facts, all=remark.facts, node=remark.node and describe(remark.node)
        )
        for remark in remarks
    )


def distinct_edit_texts(edits: Iterable[Note], describe: Describe) -> tuple[str, ...]:
    """Layers repeat, so an edit that several nodes get is said once."""
    alike: dict[object, list[Note]] = {}
    for edit in edits:
        alike.setdefault((edit.what, edit.facts), []).append(edit)
    texts = remark_texts([group[0] for group in alike.values()], describe)
    others = (len(group) - 1 for group in alike.values())
    return tuple(
        text + f", as in {count(more, 'more node')}" * bool(more) for text, more in zip(texts, others, strict=True)
    )


def refusal_text(refusal: NoRepairError, describe: Describe) -> str:
    obstacle, *suspects = remark_texts([refusal.obstacle, *refusal.doubts[:_MOST_MENTIONED]], describe)
    return f"nothing was written: {obstacle}." + f" In doubt: {'; '.join(suspects)}." * bool(suspects)


def suggestion_texts(suggestion: Suggestion, describe: Describe, first: str | None) -> tuple[str, tuple[str, ...], str]:
    """A finding's `fix` line, which is the edit of the node `first`, its `then` lines, and the command."""
    repair, model = suggestion.repair, Path(suggestion.model)
    ordered = sorted(repair.edits, key=lambda edit: (edit.node is None, edit.node != first, edit.what != Edit.NUMBERS))
    edits = distinct_edit_texts([edit for edit in ordered if edit.node] or ordered, describe)
    path = f"./{model}" if str(model).startswith("-") else str(model)
    words = ["shapefuzz", "fix", path, *suggestion.flags, "--output", f"{path.removesuffix(model.suffix)}.fixed.onnx"]
    later, left = edits[1 : 1 + _MOST_MENTIONED], len(edits) - 1 - _MOST_MENTIONED
    later += (f"{count(left, 'more edit')}, which the command makes too",) * (left > 0)
    doubts = tuple(f"in doubt: {text}" for text in remark_texts(repair.doubts[:_MOST_MENTIONED], describe))
    return edits[0], later + doubts, " ".join(map(shell_word, words))


class FixScreen:
    """Progress as it comes. The fresh search is shown only after the edits that led to it."""

    def __init__(self) -> None:
        self._terminal = TerminalReport()

    def __enter__(self) -> "FixScreen":
        return self

    def __exit__(self, *_: object) -> None:
        self._terminal.close([])

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Finished):
            self._terminal(event)

    def show(self, report: FixReport) -> None:
        if report.search is None:
            show_error(report.error or "")
            return
        screen = self._terminal.screen
        lines = [Text(printable(f"{report.model}   {count(len(report.edits), 'edit')}"), "bold")]
        for label, texts in (("edit", report.distinct_edits), ("checked", report.verified)):
            lines += [line for text in texts for line in screen.field(f"  {label:9}", text, "dim")]
        screen.show([*lines, Text()])
        self._terminal(Finished(report.search))
        doubts = [line for text in report.doubts for line in screen.field("doubt  ", text, "bold yellow")]
        style = "bold green" if report.status == "verified" else "bold yellow"
        screen.show([Text(), *doubts, Text(printable(_verdict(report, report.search)), style)])


def _verdict(report: FixReport, search: ModelReport) -> str:
    if report.status == "verified":
        return f"Wrote {report.output}, verified."
    said = [f"Wrote {report.output}" + f", with {count(len(report.doubts), 'doubt')}" * bool(report.doubts)]
    if search.interrupted:
        said.append("Its fresh search was interrupted")
    elif search.failures:
        said.append(f"A failure remains: {search.failures[0].diagnosis.headline}")
    elif search.status != "passed":
        said.append(f"Its fresh search ended as {search.status}")
    return ". ".join(said) + "."
