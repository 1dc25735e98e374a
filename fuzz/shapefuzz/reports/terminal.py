"""A run as the terminal shows it: live progress, then each model's findings and envelope."""

import time
from collections import Counter

from rich.text import Text

from shapefuzz.core.events import Event, Finished, Progress
from shapefuzz.core.results import DimReport, EnvelopeReport, Finding, ModelReport
from shapefuzz.core.severity import fails
from shapefuzz.core.text import count, printable, shortened
from shapefuzz.reports import checks, phrases, plain
from shapefuzz.reports.screen import Screen, table

# In a log, a line now and then shows that a long run is alive.
_LOG_SECONDS = 15
_MOST_PLACES = 4
_MOST_TIED_DIMS = 4


class TerminalReport:
    def __init__(self, screen: Screen | None = None) -> None:
        self.screen = screen or Screen()
        self._running: dict[str, str] = {}
        self._logged_at = time.monotonic()
        self._shown = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._progress(event)
        elif isinstance(event, Finished):
            self._running.pop(event.report.model, None)
            self.screen.status(list(self._running.values()))
            self._finished(event.report)

    def _progress(self, event: Progress) -> None:
        figures = f"{count(event.cases, 'case')}, {event.findings} found, {event.seconds:.0f} s"
        line = f"{event.model}: {event.activity}, {figures}"
        self._running[event.model] = line
        self.screen.status(list(self._running.values()))
        if not self.screen.is_terminal and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            self.screen.show([Text(printable(line))])

    def _finished(self, report: ModelReport) -> None:
        if report.target and (report.findings or not report.error):
            self.screen.show([Text()] * bool(self._shown) + self._lines(report))
            self._shown += 1
        if report.error:
            show_error(report.error)

    def close(self, reports: list[ModelReport]) -> None:
        self.screen.status([])
        if len(reports) > 1:
            statuses = Counter(report.status for report in reports)
            parts = ", ".join(
                f"{statuses[status]} {status}" for status in ("failed", "untested", "passed") if statuses[status]
            )
            self.screen.show([Text(), Text(f"{count(len(reports), 'model')}: {parts}", "bold")])

    def _lines(self, report: ModelReport) -> list[Text]:
        about = printable(f"   {phrases.inputs_text(report.inputs)}   {report.target}")
        blocks = [[Text.assemble((printable(report.model), "bold"), (about, "dim"))]]
        brief: list[Text] = []
        for finding, others in phrases.causes(report):
            if fails(finding, report.strict) or (report.status == "untested" and not finding.known):
                blocks.append(self._in_full(finding, others, report))
            else:
                brief += self._in_brief(finding, others)
        blocks += [
            brief,
            _envelope(report),
            runs_when(self.screen, report.envelope),
            self._checks(report),
            [line for note in plain.notes(report) for line in self.screen.field("  note  ", note, "dim")],
        ]
        if report.status != "untested":
            blocks.append([Text(phrases.summary(report), "bold green" if report.status == "passed" else "bold red")])
        return [line for block in filter(None, blocks) for line in (Text(), *block)][1:]

    def _checks(self, report: ModelReport) -> list[Text]:
        rows = checks.check_rows(report)
        width = max((len(claim) for claim, _ in rows), default=0)
        lines = [
            line for claim, standing in rows for line in self.screen.field(f"  {claim:{width}}  ", standing, "dim")
        ]
        if not_applicable := checks.not_applicable_text(report):
            lines += self.screen.field("  ", not_applicable)
        return lines

    def _in_full(self, finding: Finding, others: list[Finding], report: ModelReport) -> list[Text]:
        field, diagnosis = self.screen.field, finding.diagnosis
        colour = "bold red" if finding.severity == "failure" else "bold yellow"
        lines = field(f"{finding.severity.upper()}  ", diagnosis.headline, colour)
        for line in lines:
            line.stylize("bold")
        lines += field("  ", diagnosis.symptom)
        rows = [row for row in plain.details(finding, others, _MOST_PLACES) if row[0] not in ("accept", "id", "replay")]
        if report.status != "untested" and (diagnosis.accept or finding.kind != "load_error"):
            rows.append(("accept", diagnosis.accept or f"list {finding.id} as known in shapefuzz.toml"))
        for label, text in rows:
            lines += field(f"  {label:8}", text, "dim", wrap=label not in ("repair", "accept"))
        if finding.case:
            size = phrases.case_size(finding, report)
            lines += field("  saved   ", finding.case + (f"   ({size})" if size else ""), "dim", wrap=False)
            lines += field("  replay  ", phrases.replay_command(finding), "dim", wrap=False)
        return lines

    def _in_brief(self, finding: Finding, others: list[Finding]) -> list[Text]:
        diagnosis = finding.diagnosis
        if finding.known:
            return self.screen.field(
                "known    ", f"{diagnosis.headline}: {finding.known_reason} [{finding.id}]", "cyan"
            )
        where = f", in {phrases.place(finding)}" + (f" and {len(others)} more" if others else "")
        where = "" if finding.kind in ("empty_output", "output_shape") or not finding.node else where
        why = "" if diagnosis.caveat_is_implied else f"; {diagnosis.caveat}"
        lines = self.screen.field("warning  ", f"{diagnosis.headline}{where}{why}  [{finding.id}]", "yellow")
        lines[-1].highlight_words([f"[{finding.id}]"], "dim")
        return lines


def _envelope(report: ModelReport) -> list[Text]:
    rows = []
    for label, dim in report.dims.items():
        if dim.tied_to is None:
            rows.append((shortened(label), *phrases.dim_texts(dim), phrases.proved_text(dim, report)))
            rows += [(f"  {setting}", phrases.ranges_text(passed), "", "") for setting, passed in dim.branches.items()]
    tied = [f"{shortened(label)} = {dim.tied_to}" for label, dim in report.dims.items() if _is_news(label, dim)]
    if len(tied) > _MOST_TIED_DIMS:
        tied[_MOST_TIED_DIMS - 1 :] = [f"{len(tied) - _MOST_TIED_DIMS + 1} more dims are tied, as inspect shows"]
    heading = ("dim", "passed", "failed", "proved to run" * any(row[3] for row in rows))
    lines = table([heading, *rows], ("", "green", "red", "")) if rows else []
    return [*lines, *(Text(printable(f"  {tie}")) for tie in tied if rows)]


def _is_news(label: str, dim: DimReport) -> bool:
    """A name such as "past + new" says its tie itself, and a fixed size is in the formula."""
    return dim.tied_to not in (None, label) and not str(dim.tied_to).isdigit()


def runs_when(screen: Screen, envelope: EnvelopeReport | None) -> list[Text]:
    if envelope is None or not envelope.summary:
        return []
    basis = screen.field(" " * 13, phrases.basis_text(envelope))
    for line in basis:
        line.stylize("dim")
    return [*screen.field("  runs when  ", envelope.summary, "dim"), *basis]


def show_error(message: str) -> None:
    screen = Screen(errors=True)
    screen.show(screen.field("error: ", message, "bold red"))
