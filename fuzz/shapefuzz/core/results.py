"""What a test of a model found, as plain data. Every report is made from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from shapefuzz.core import json_schema
from shapefuzz.core.comparison import Comparison
from shapefuzz.core.coverage import CheckStatus
from shapefuzz.core.severity import Severity, Status

REPORT_FORMAT = 1
_EXIT_STATUS = {"passed": 0, "failed": 1, "untested": 2}
# How a formula is known, as the JSON report spells it.
FormulaBasis = Literal["proved", "observed"]
Ranges = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Diagnosis:
    """A finding in plain words. Only the first two are always there."""

    headline: str
    symptom: str
    cause: str | None = None
    source: str | None = None
    fix: str | None = None
    # Flags under which the finding no longer counts.
    accept: str | None = None
    # Why it is only a warning.
    caveat: str | None = None
    # What else stops this input once the fix is made, and what else its node refuses.
    then: tuple[str, ...] = ()
    # Sizes that were run, and are clear of it.
    works: str | None = None
    # What the compared target or reference does with the input.
    reference: str | None = None
    # The command that makes the fix, and verifies it.
    fix_command: str | None = None
    # The caveat only repeats what the headline says.
    caveat_is_implied: bool = False
    # The flags in `accept` let in every shape of a fixed area, of which only one may be right.
    accepts_any_shape: bool = False
    # In place of `accept`: flags that avoid this finding, but leave another.
    avoid: str | None = None


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    severity: Severity
    node: str | None
    op: str | None
    origin: str | None
    message: str
    shapes: Mapping[str, tuple[int, ...]]
    empty_input: bool
    diagnosis: Diagnosis
    # The subgraphs around the node, as in "If_0/then_branch".
    branch: str | None = None
    known: bool = False
    known_reason: str | None = None
    case: str | None = None
    found_after_seconds: float = 0.0
    # The dims whose sizes bring it on.
    dims: tuple[str, ...] = ()
    # It stops a size right next to one that passes, and so sets a limit.
    sets_limit: bool = False
    # The id of an earlier finding with the same cause.
    same_cause_as: str | None = None
    flaky: bool = False
    minimal: bool = False
    case_nodes: int | None = None
    case_bytes: int | None = None
    # The sizes at which it shows, over the envelope's variables, and how that is known.
    when: str | None = None
    basis: FormulaBasis | None = None
    # Findings with the same key here have one cause.
    cause_key: str = ""
    # What `replay` needs beside the case.
    replay_flags: tuple[str, ...] = ()
    # The dims that bring it on by being 0. An empty cache is ordinary, and is not among them.
    empty_dims: tuple[str, ...] = ()
    # It was seen only with all of those at 0 together.
    needs_all_empty: bool = False
    # In a pipeline, the file that holds the node.
    file: str | None = None


@dataclass(frozen=True)
class DimReport:
    passed: Ranges = ()
    failed: Ranges = ()
    multiple_of: int | None = None
    # The formula that this dim follows, if it is tied to others.
    tied_to: str | None = None
    # Where branches differ: the sizes that pass under each setting, such as "sr=16000".
    branches: Mapping[str, Ranges] = field(default_factory=dict)
    # The sizes at which the graph is proved to run, as --dim writes them, unless other dims have a say in that.
    proved: str | None = None
    # The least and the greatest size that the exporter declared. The second is None where there is no upper end.
    declared: tuple[int, int | None] | None = None
    # Whether a size works depends on these other dims too.
    depends_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class EnvelopeReport:
    """Where the graph runs without raising, for sizes of 1 and more."""

    formula: str
    # Each variable's input, and its axis unless it stands for the input's value.
    variables: Mapping[str, Mapping[str, str | int]]
    basis: FormulaBasis
    # The same in words: under the dims' own names, and without the ties.
    summary: str = ""
    # The runs that went as the graph predicts.
    confirmed: int = 0
    # Why it is not proved, or of what it is.
    remark: str | None = None
    # In a pipeline, the files that set each limit.
    set_by: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckReport:
    """How far one check went."""

    status: CheckStatus
    # The largest size of each dim at which it really judged a case.
    up_to: Mapping[str, int] = field(default_factory=dict)
    # Why it was not checked, or does not apply.
    reason: str | None = None
    # For a check that covers only one size of a dim: that dim and its size.
    only_at: Mapping[str, int] = field(default_factory=dict)
    # No one input had all the sizes in `up_to`.
    is_one_dim_at_a_time: bool = False


@dataclass(frozen=True)
class SkippedCase:
    sizes: Mapping[str, int]
    # The flag whose limit it exceeds.
    limit: str
    # The inputs whose values set it apart from a case that was run at these sizes.
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grid:
    """Pairs of sizes of two dims that were run with ordinary values, and whether each passed."""

    across: str
    down: str
    cells: tuple[tuple[int, int, bool], ...]


@dataclass(frozen=True)
class ModelReport:
    """All that the test of one model or pipeline found. `cases`, `passed` and `skipped` count the inputs tried."""

    model: str
    status: Status
    cases: int = 0
    passed: int = 0
    skipped: int = 0
    seconds: float = 0.0
    findings: tuple[Finding, ...] = ()
    dims: Mapping[str, DimReport] = field(default_factory=dict)
    grid: Grid | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    nodes: int = 0
    target: str = ""
    seed: int = 0
    notes: tuple[str, ...] = ()
    skipped_checks: Mapping[str, str] = field(default_factory=dict)
    # Why the model is untested, with the way out.
    error: str | None = None
    interrupted: bool = False
    strict: bool = False
    # What a fuzz run reached; see docs/formats.md.
    coverage: Mapping[str, Any] | None = None
    envelope: EnvelopeReport | None = None
    skipped_cases: tuple[SkippedCase, ...] = ()
    comparison: Comparison | None = None
    checks: Mapping[str, CheckReport] = field(default_factory=dict)
    # For a pipeline: its files, in the order in which they run. `model` is then their folder.
    files: tuple[str, ...] = ()
    # The sizes and the checks that the user or the exporter stated, and that were not run.
    not_run: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The failures that are not known."""
        return tuple(finding for finding in self.findings if finding.severity == "failure" and not finding.known)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """The warnings that are not known."""
        return tuple(finding for finding in self.findings if finding.severity == "warning" and not finding.known)

    def to_json(self) -> dict[str, Any]:
        """The entry of this model in the JSON report."""
        return json_schema.entry(self)


@dataclass(frozen=True)
class Replayed:
    """What became of one saved case."""

    case: str
    # "skipped" is a case outside the configured ranges, and "unusable" one that could not be run.
    outcome: Literal["reproduced", "fixed", "changed", "skipped", "unusable"]
    detail: str = ""
    id: str | None = None
    headline: str = ""
    model: str | None = None
    # Of what shows now.
    severity: Severity | None = None
    known: bool = False
    # It turns the exit status to 1.
    fails: bool = False


@dataclass(frozen=True)
class Inspection:
    """What a search would feed a model, and why."""

    model: str
    nodes: int
    # Each input's type, its values, and the reason for those.
    inputs: Mapping[str, tuple[str, str, str]]
    outputs: Mapping[str, str]
    # Each tie between dims, with its reason.
    ties: list[tuple[str, str]]
    sizes: Mapping[str, list[int]]
    batch: str | None
    passing: Mapping[str, tuple[int, ...]] | None
    note: str | None
    envelope: EnvelopeReport | None = None


@dataclass(frozen=True)
class Clause:
    """One line of a contract: the sizes of a dim, a condition on several, or the reason for a known finding."""

    name: str
    value: str
    comment: str
    # Otherwise only a person may accept it, and it is written commented out.
    accepted: bool = True


@dataclass(frozen=True)
class Contract:
    """What `init` writes down for a model: the sizes that it supports, and the findings that are known already."""

    dims: tuple[Clause, ...]
    known: tuple[Clause, ...]
    # What `run` says under it.
    report: ModelReport
    where: tuple[Clause, ...] = ()

    @property
    def is_measured(self) -> bool:
        """Whether the model was tested to the end. If not, no contract is written for it."""
        return self.report.status != "untested" and not self.report.interrupted


def exit_status(reports: list[ModelReport]) -> int:
    """Return the worst exit status of these reports: 0 passed, 1 failed, 2 untested, 130 interrupted."""
    if any(report.interrupted for report in reports):
        return 130
    return max((_EXIT_STATUS[report.status] for report in reports), default=0)
