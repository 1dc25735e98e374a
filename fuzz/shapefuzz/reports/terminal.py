"""A run as the terminal shows it: live progress, then each model's findings, sizes, checks and verdict."""

import time
from collections.abc import Sequence

from rich.text import Text

from shapefuzz.core.events import Event, Finished, Progress
from shapefuzz.core.results import DimReport, EnvelopeReport, Finding, ModelReport
from shapefuzz.core.severity import fails
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.text import count, printable, shortened
from shapefuzz.reports import checks, phrases, plain
from shapefuzz.reports.screen import Screen, table

# In a log, a line now and then shows that a long run is alive.
_LOG_SECONDS = 15
_MOST_PLACES = 4
_MOST_TIED_DIMS = 4
# The labels under the table share one column. "not checked" is the longest.
_LABEL_WIDTH = 13
_VERDICT_STYLES = {"PASSED": "bold green", "FAILED": "bold red"}
_CHECK_STYLES = {"proved": "green", "failed": "red", "warning": "yellow"}


class TerminalReport:
    """The listener that shows a run's events on `screen`, which is standard output unless another is given."""

    def __init__(self, screen: Screen | None = None) -> None:
        self.screen = screen or Screen()
        self._running: dict[str, str] = {}
        self._logged_at = time.monotonic()
        self._has_shown_a_model = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._progress(event)
        elif isinstance(event, Finished):
            self._running.pop(event.report.model, None)
            self.screen.status(list(self._running.values()))
            self._finished(event.report)

    def _progress(self, event: Progress) -> None:
        """Update a model's line in the live status. A log has none, so it gets the line now and then."""
        line = f"{event.model}: {event.activity}, {count(event.cases, 'case')}, {event.seconds:.0f} s"
        if event.findings:
            line += f", {count(event.findings, 'failure')} so far"
        elif event.has_unconfirmed:
            line += ", something has failed"
        self._running[event.model] = line
        self.screen.status(list(self._running.values()))
        if not self.screen.is_terminal and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self.screen.show([Text(printable(line))])

    def _finished(self, report: ModelReport) -> None:
        """Show a model's report, unless an error is all that there is to say, and then any error."""
        if report.target and (report.findings or not report.error):
            lines = self._lines(report)
            self.screen.show([Text(), *lines] if self._has_shown_a_model else lines)
            self._has_shown_a_model = True
        if report.error:
            show_error(report.error)

    def close(self, reports: list[ModelReport]) -> None:
        """Clear the live status, and end a run of several models with one verdict on all."""
        self.screen.status([])
        if len(reports) > 1:
            self.screen.show([Text(), _verdict_line(*phrases.verdict_on_all(reports))])

    def _lines(self, report: ModelReport) -> list[Text]:
        """Return a model's whole report: its heading, findings, sizes, checks, notes and verdict."""
        blocks = []
        brief: list[Text] = []
        for finding, others in phrases.causes(report):
            if fails(finding, report.strict) or (report.status == "untested" and not finding.known):
                blocks.append(self._in_full(finding, others, report))
            else:
                brief += self._in_brief(finding, others)
        blocks += [
            brief,
            _dim_table(report),
            runs_when(self.screen, report.envelope, phrases.wrong_results_texts(report)),
            self._checks(report),
            self._notes(report),
            self._ending(report),
        ]
        lines = [_heading(report)]
        for block in blocks:
            if block:
                lines += [Text(), *block]
        return lines

    def _checks(self, report: ModelReport) -> list[Text]:
        lines = []
        for row in checks.check_rows(report):
            lines += self.screen.field(_label(row.label), row.text, _CHECK_STYLES.get(row.label, "dim"))
        return lines

    def _notes(self, report: ModelReport) -> list[Text]:
        lines = []
        for note in plain.notes(report):
            lines += self.screen.field("  note  ", note, "dim")
        return lines

    def _ending(self, report: ModelReport) -> list[Text]:
        """Return the last lines: what fuzzing found, and the verdict.

        An untested model's error follows, with the reason and the way out.
        """
        if report.status == "untested":
            return [_verdict_line(phrases.verdict(report), "for the reason below")]
        lines = []
        if fuzzed := phrases.fuzzing_text(report):
            lines += self.screen.field("", fuzzed)
        return [*lines, _verdict_line(phrases.verdict(report), phrases.summary(report))]

    def _in_full(self, finding: Finding, others: list[Finding], report: ModelReport) -> list[Text]:
        """Return the block for one finding, with its details and its saved case. `others` share its cause."""
        field, diagnosis = self.screen.field, finding.diagnosis
        colour = "bold red" if finding.severity == "failure" else "bold yellow"
        lines = field(f"{finding.severity.upper()}  ", _distinct_headline(finding, report), colour)
        for line in lines:
            line.stylize("bold")
        lines += field("  ", diagnosis.symptom)
        details = plain.details(finding, others, _MOST_PLACES)
        rows = [(label, text) for label, text in details if label not in ("accept", "id", "replay")]
        # Where no input ran, a known failure would only leave the model untested.
        stops_every_input = finding.kind == "load_error" or (finding.kind in RAISED_KINDS and report.envelope is None)
        can_be_known = not (stops_every_input or diagnosis.avoid)  # a limit on sizes is better stated than hidden
        if report.status != "untested" and (diagnosis.accept or can_be_known):
            rows.append(("accept", phrases.accept_text(diagnosis) or f"list {finding.id} as known in shapefuzz.toml"))
        for label, text in rows:
            lines += field(f"  {label:8}", text, "dim", wrap=label not in ("repair", "avoid", "accept"))
        if finding.case:
            size = phrases.case_size(finding, report)
            lines += field("  saved   ", f"{finding.case}   ({size})" if size else finding.case, "dim", wrap=False)
            lines += field("  replay  ", phrases.replay_command(finding), "dim", wrap=False)
        return lines

    def _in_brief(self, finding: Finding, others: list[Finding]) -> list[Text]:
        """One line, for a finding that does not fail the command."""
        diagnosis = finding.diagnosis
        if finding.known:
            return self.screen.field(
                "known    ", f"{diagnosis.headline}: {finding.known_reason} [{finding.id}]", "cyan"
            )
        text = diagnosis.headline + _place_in_brief(finding, others)
        if diagnosis.caveat and not diagnosis.caveat_is_implied:
            text += f"; {diagnosis.caveat}"
        lines = self.screen.field("warning  ", f"{text}  [{finding.id}]", "yellow")
        lines[-1].highlight_words([f"[{finding.id}]"], "dim")
        return lines


def _place_in_brief(finding: Finding, others: list[Finding]) -> str:
    """Return the words that follow a warning's headline and say where it shows. They may be none."""
    if finding.kind in ("step_mismatch", "empty_output") and finding.diagnosis.cause:  # the node alone would say little
        return f", since {finding.diagnosis.cause}"
    if finding.node is None or finding.kind in ("empty_output", "output_shape"):
        return ""
    # In a joined graph a later file may be the first to refuse an empty input, though no caller would get that far.
    if (finding.file and finding.empty_dims) or any(other.kind != finding.kind for other in others):
        return ""
    # A limit covers many sizes, and at some of them another node may fail first, or crash. And the node at which a
    # wrong number shows may only have been handed it.
    has_a_limit = finding.sets_limit and not finding.empty_input
    is_the_only_place = finding.kind in RAISED_KINDS and not has_a_limit
    text = f", {'in' if is_the_only_place else 'as seen in'} {phrases.place(finding)}"
    elsewhere = phrases.other_places(finding, others)
    return f"{text} and {count(len(elsewhere), 'other node')}" if elsewhere else text


def _distinct_headline(finding: Finding, report: ModelReport) -> str:
    """Return a finding's headline, with its node if another block of the report would have the same one."""
    headline = finding.diagnosis.headline
    leaders = [other for other in report.findings if other.same_cause_as is None and other.id != finding.id]
    if finding.node and any(other.diagnosis.headline == headline for other in leaders):
        return f"{headline}, as seen in {phrases.place(finding)}"
    return headline


def _heading(report: ModelReport) -> Text:
    about = [phrases.pipeline_text(report), phrases.inputs_text(report.inputs), report.target]
    text = "".join(f"   {part}" for part in about if part)
    return Text.assemble((printable(report.model), "bold"), (printable(text), "dim"))


def _verdict_line(verdict: str, summary: str) -> Text:
    return Text(printable(f"{verdict}  {summary}"), _VERDICT_STYLES.get(verdict, "bold yellow"))


def _label(text: str) -> str:
    return f"  {text:{_LABEL_WIDTH}}"


def _dim_table(report: ModelReport) -> list[Text]:
    """Return the table of sizes that passed and failed, and under it the dims that follow from others."""
    heading, *rows = plain.dim_table(report)
    if not rows:
        return []
    lines = table([heading, *rows], ("", "green", "red", ""))
    tied = [
        f"tested only with {shortened(label)} = {dim.tied_to}"
        for label, dim in report.dims.items()
        if _is_news(label, dim)
    ]
    if len(tied) > _MOST_TIED_DIMS:
        shown = tied[: _MOST_TIED_DIMS - 1]
        tied = [*shown, f"{len(tied) - len(shown)} more dims follow from others; `shapefuzz inspect` lists them"]
    return lines + [Text(printable(f"  {tie}")) for tie in tied]


def _is_news(label: str, dim: DimReport) -> bool:
    """Whether a dim has a tie that is worth a line.

    A name such as "past + new" says its tie itself, and a fixed size is said with the limits.
    """
    return dim.tied_to not in (None, label) and not str(dim.tied_to).isdigit()


def runs_when(screen: Screen, envelope: EnvelopeReport | None, remarks: Sequence[str] = ()) -> list[Text]:
    """Return the lines that say where the model runs, and how that is known."""
    if envelope is None or not envelope.summary:
        return []
    basis = []
    for text in (*phrases.set_by_texts(envelope), phrases.basis_text(envelope), *remarks):
        basis += screen.field(_label(""), text)
    for line in basis:
        line.stylize("dim")
    return [*screen.field(_label("runs when"), envelope.summary, "dim"), *basis]


def show_error(message: str) -> None:
    screen = Screen(errors=True)
    screen.show(screen.field("error: ", message, "bold red"))
