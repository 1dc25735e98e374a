"""The words for a repair: in the report of `shapefuzz fix`, and in the `fix` line of a finding."""

import dataclasses
import string
from collections.abc import Iterable, Mapping
from pathlib import Path

from rich.text import Text

from shapefuzz.core.events import Event, Finished
from shapefuzz.core.repairs import Doubt, Edit, FixReport, Hint, NoRepairError, Note, Obstacle, Suggestion, Verification
from shapefuzz.core.results import ModelReport
from shapefuzz.core.text import count, printable, shell_word
from shapefuzz.reports.filling import Describe
from shapefuzz.reports.rules import sizes_text
from shapefuzz.reports.terminal import TerminalReport, show_error

_EXPORT = "Export again with that axis dynamic"
_OVERRULES = (
    "the original also runs where {0} is above 1, and what it gives there is taken to be wrong; "
    "if the source mixes samples too"
)
# An edit must read as the change to make, and not as what the node does now: it gives an order, or says "becomes".
_TEXTS: dict[Edit | Doubt | Obstacle | Hint | Verification, str] = {
    Edit.NUMBERS: "{node}: {0} becomes {1}",
    Edit.REPLACED: "{node} becomes {0}",
    Edit.NAMES_AXES: "make {node} drop only the axes {0}",
    Edit.MOVES_BATCH: "{node}: move the batch in its input, so that {0} becomes {1} with no samples mixed",
    Edit.REPEATS_CONSTANT: "{node}: a constant of shape {0} becomes {1}",
    Edit.SHARES_ROWS: "{node}: a constant of shape {0} becomes {1}, since it only repeats itself there",
    Edit.CUTS_TABLE: "{node}: a constant of shape {0} becomes {1}, by taking only its first entries",
    Edit.COUNTS_ROWS: "{node}: make its indices count the rows of the batch",
    Edit.DROPS_STORED_SHAPES: "drop the stored shapes of inner values (value_info)",
    Edit.DECLARES: "the declared type of {0!r} becomes {1}",
    Verification.WILDCARD_AS_ONE: "the file does not load, "
    "so the original below is the file with each first -1 of two read as 1",
    Verification.SAME_NUMBERS: "the same numbers as the original, at {all:inputs}",
    Verification.ROWS_ALONE: "each row as the original gives it for that row alone, at batch {all:list}",
    Verification.LIKE_REFERENCE: "the same numbers as the reference, at {all:inputs}",
    Doubt.UNCONFIRMED: "nothing confirms the numbers at the sizes of {0} that the repair adds; "
    "give --compare the source, or a second export with another {0}",
    Doubt.GUESSED: "{node}: that {0} means {1} is a guess",
    Doubt.MAY_BE_A_SIZE: "{node}: its constant {0} is kept, but may have been computed from {1}",
    Doubt.MAY_FOLLOW: "{node}: {0} is kept, but may have been computed from the size of its input {1}",
    Doubt.CUT_TABLE: "{node}: a constant that was folded at {0} {1} is cut to its first entries, and cannot grow",
    Doubt.WILDCARDS: "{node}: the first -1 of {0} is read as the batch, and the file does not rule out another size",
    Doubt.BATCH_AXIS: "{0!r} is now {1}, but at batch 1 the file does not show on which axis the batch belongs",
    Doubt.OTHER_RANK: "{0!r} had the shape {1}, and now has {2} for the same input",
    Doubt.OVERRULES: _OVERRULES + ", correct the source instead",
    Doubt.OVERRULES_LAYOUT: _OVERRULES + ", as when batch_first=True is missing, correct the source instead",
    Doubt.ROWS_ALIKE: "the rows were not verified, since no two inputs gave different answers; add --sample FILE",
    Doubt.RANDOM: "{0!r} was not verified, since it comes from a random operator",
    Doubt.QUANTISED: "rows of {0!r} differ from the same rows alone; dynamic quantisation shares one scale among them",
    Doubt.NOT_COMPARED: "{0!r} was not verified: it is no tensor, is too large, has a size that the values decide, "
    "or held only NaN at every size tried",
    Obstacle.PINS: "no edit was found that lets {node} take another {0}; with the dims freed it gets {1}. " + _EXPORT,
    Obstacle.FOLDED_TABLE: "{node} has a constant of shape {1} that holds values for the traced {0} alone. "
    "Export again with that axis dynamic, and compute the constant from the input's shape",
    Obstacle.MIXES_ROWS: "with the batch freed, {node} would get {1} and work across its rows. "
    "Make it work on each row and export again, or if that axis is no batch, give the source as --compare",
    Obstacle.NOT_COMPUTABLE: "{node} needs a size that cannot be built from this opset's integer nodes. " + _EXPORT,
    Obstacle.FAILS: "the repaired graph fails at {0:input}: {1}. " + _EXPORT,
    Obstacle.CHANGES_NUMBERS: "the repaired graph changes {0!r} at {1:input}, where the original works. " + _EXPORT,
    Obstacle.ROWS_DIFFER: "in the repaired graph at {1:input}, rows of {0!r} differ from the original's answers "
    "for them alone. Make the model work on each row, and export it with a dynamic batch",
    Obstacle.UNLIKE_REFERENCE: "no repair that was tried gives the reference's {0!r} at {1:input}. "
    "Check that the reference has the same weights, or export again with that axis dynamic",
    Obstacle.NARROWS: "the repaired graph would fail at {0:input}, where the original runs. "
    "If such an input is not meant, rule it out with --dim; otherwise export again",
    Obstacle.MISPLACES_BATCH: "{0!r} is declared as {1}, but the only repair that was found gives it the shape {2}. "
    + _EXPORT,
    Hint.BATCH_ALONE: "The batch alone can be freed, if you leave out --relax for {all:list}",
    Obstacle.NO_INPUT: "no generated input runs, so no repair can be verified. See why with `shapefuzz run`",
    Obstacle.NOTHING_TO_REPAIR: "no baked size was found. To free a fixed axis, add --relax {0}",
}
_REORDERS_ROWS = "{node}: reorder its input {0}, so that its rows go through the samples in the right order"
# Of the inputs whose shapes are listed for one run.
_MOST_INPUTS = 2
# Of the doubts of a refusal, and of the `then` lines of a finding.
_MOST_MENTIONED = 3


class _FactFormatter(string.Formatter):
    """Formats the facts of a note. `input` is for the shapes of one run, `inputs` for those of several runs."""

    def format_field(self, value: object, format_spec: str) -> str:
        if format_spec == "input" and isinstance(value, Mapping):
            shapes = list(value.items())[:_MOST_INPUTS]
            return ", ".join(f"{name}{list(shape)}" for name, shape in shapes)
        if format_spec == "inputs" and isinstance(value, tuple):
            return "; ".join(dict.fromkeys(self.format_field(run, "input") for run in value))
        if format_spec == "list" and isinstance(value, tuple):
            return ", ".join(map(str, value))
        return str(value)


def _note_text(note: Note, describe: Describe) -> str:
    node = describe(note.node) if note.node else None
    keeps_its_shape = note.what is Edit.MOVES_BATCH and str(note.facts[0]) == str(note.facts[1])
    template = _REORDERS_ROWS if keeps_its_shape else _TEXTS[note.what]
    return _FactFormatter().format(template, *note.facts, all=note.facts, node=node)


def note_texts(notes: Iterable[Note], describe: Describe) -> tuple[str, ...]:
    return tuple(_note_text(note, describe) for note in notes)


def distinct_edit_texts(edits: Iterable[Note], describe: Describe) -> tuple[str, ...]:
    """Return one line for each distinct edit. Layers repeat, so many nodes or values get the same one."""
    groups: dict[object, list[Note]] = {}
    for edit in edits:
        groups.setdefault((edit.what, edit.pattern or edit.facts), []).append(edit)
    texts = []
    for first, *others in groups.values():
        text = _note_text(first, describe)
        if others and first.what is Edit.DECLARES:
            text += f", and the same for {count(len(others), 'more value')}"
        elif any(other.facts != first.facts for other in others):
            text += f", and likewise in {count(len(others), 'more node')}"
        elif others:
            text += f", and the same in {count(len(others), 'more node')}"
        texts.append(text)
    return tuple(texts)


def refusal_text(refusal: NoRepairError, describe: Describe) -> str:
    """Say why `fix` wrote nothing, with a hint and the first doubts if there are any."""
    sentences = [f"nothing was written: {_note_text(refusal.obstacle, describe)}."]
    if refusal.hint:
        sentences.append(f"{_note_text(refusal.hint, describe)}.")
    if refusal.doubts:
        doubts = note_texts(refusal.doubts[:_MOST_MENTIONED], describe)
        sentences.append(f"In doubt: {'; '.join(doubts)}.")
    return " ".join(sentences)


def suggestion_texts(suggestion: Suggestion, describe: Describe, first: str | None) -> tuple[str, tuple[str, ...], str]:
    """Return a finding's `fix` line, its `then` lines and its command. The `fix` line is for the node `first`."""
    repair = suggestion.repair
    # The new signature goes without saying, unless it is all that changes.
    edits = [edit for edit in repair.edits if edit.node] or list(repair.edits)
    # Each line names a node that stands in the way, so only edits with the very same numbers share a line.
    edits = [dataclasses.replace(edit, pattern=None) if edit.node else edit for edit in edits]
    # Where the batch has to move, new numbers alone would cure nothing.
    edits.sort(key=lambda edit: (edit.node != first, edit.what is not Edit.MOVES_BATCH, edit.what is not Edit.NUMBERS))
    fix_line, *later = distinct_edit_texts(edits, describe)

    then_lines = later[:_MOST_MENTIONED]
    if len(later) > _MOST_MENTIONED:
        then_lines.append(f"{count(len(later) - _MOST_MENTIONED, 'more edit')}, which the command makes too")
    if suggestion.still_fails_at:
        then_lines.append(f"expect it still to fail at some sizes, such as {sizes_text(suggestion.still_fails_at)}")
    doubts = list(repair.doubts)
    if any(doubt.what is Doubt.UNCONFIRMED for doubt in doubts):
        # That doubt covers each number which only happens to fit a size, and `fix` lists them all.
        doubts = [doubt for doubt in doubts if doubt.what is not Doubt.MAY_BE_A_SIZE]
    then_lines += [f"check what stays in doubt: {text}" for text in note_texts(doubts[:_MOST_MENTIONED], describe)]
    if len(doubts) > _MOST_MENTIONED:
        then_lines.append(f"check {count(len(doubts) - _MOST_MENTIONED, 'more doubt')}, which the command prints")
    return fix_line, tuple(then_lines), _fix_command(suggestion)


def _fix_command(suggestion: Suggestion) -> str:
    """Return the `shapefuzz fix` command that makes a suggested repair, ready to paste."""
    model = Path(suggestion.model)
    path = str(model)
    if path.startswith("-"):  # it would be taken for a flag
        path = f"./{path}"
    output = f"{path.removesuffix(model.suffix)}.fixed.onnx"
    return " ".join(map(shell_word, ["shapefuzz", "fix", path, *suggestion.flags, "--output", output]))


class FixScreen:
    """Shows progress as it comes, but holds the result of the fresh search back until the edits have been shown."""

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
        """Show the result of `fix`: its edits, what was verified, the fresh search, the doubts and the verdict."""
        if report.search is None:
            show_error(report.error or "")
            return
        screen = self._terminal.screen
        lines = [Text(printable(f"{report.model}   {count(len(report.edits), 'edit')}"), "bold")]
        for label, texts in (("edit", report.distinct_edits), ("checked", report.verified)):
            for text in texts:
                lines += screen.field(f"  {label:9}", text, "dim")
        screen.show([*lines, Text()])
        self._terminal(Finished(report.search))
        doubts = [line for text in report.doubts for line in screen.field("doubt  ", text, "bold yellow")]
        style = "bold green" if report.status == "verified" else "bold yellow"
        screen.show([Text(), *doubts, Text(printable(_verdict(report, report.search)), style)])


def _verdict(report: FixReport, search: ModelReport) -> str:
    """Return the last line of `fix`: the file that was written, and whatever keeps it from being verified."""
    if report.status == "verified":
        return f"Wrote {report.output}, verified."
    said = [f"Wrote {report.output}"]
    if report.doubts:
        said[0] += f", with {count(len(report.doubts), 'doubt')}"
    if search.interrupted:
        said.append("Its fresh search was interrupted")
    elif search.failures:
        first, *others = [each for each in search.failures if each.same_cause_as is None] or search.failures
        remains = f"{len(others) + 1} failures remain, and this is the first" if others else "A failure remains"
        said.append(f"{remains}: {first.diagnosis.headline}")
    elif search.status != "passed":
        said.append(f"Its fresh search ended as {search.status}")
    return ". ".join(said) + "."
