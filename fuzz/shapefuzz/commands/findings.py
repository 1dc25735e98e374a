"""Makes a finding of each candidate: it has triage look into it, saves its case, and puts it into words."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

from hypothesis_onnx.axes import Fate
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import has_empty_input
from hypothesis_onnx.shapes.conditions import any_of
from hypothesis_onnx.shapes.simplify import is_impossible
from shapefuzz.checks import KINDS_OF_VALUES, UNSTEADY
from shapefuzz.commands.known import with_known
from shapefuzz.commands.offers import with_agreed_offers
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.ranges import flags_for_severity
from shapefuzz.commands.targeting import replay_flags
from shapefuzz.core.events import Found
from shapefuzz.core.faults import Fault, FaultKey
from shapefuzz.core.results import Diagnosis, Finding
from shapefuzz.core.rules import joined
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Severity, severity_of
from shapefuzz.core.symptoms import RAISED_KINDS, Symptom
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports import notes, symptoms
from shapefuzz.reports.diagnosis import (
    blamed_dims,
    diagnose,
    diagnose_cutoff,
    diagnose_regrouping,
    diagnose_short_state,
    diagnose_suspect,
    shown_shapes,
    symptom_text,
)
from shapefuzz.reports.rules import example_text
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import showing
from shapefuzz.search.searching import Search
from shapefuzz.store.naming import finding_id, origin_key, rule_key
from shapefuzz.triage.fringes import clear_of_fringe, is_fringe_of
from shapefuzz.triage.grouping import Group, groups_of
from shapefuzz.triage.inquiry import Inquiry
from shapefuzz.triage.short_states import short_states
from shapefuzz.triage.suspects import unconfirmed_cutoffs, unconfirmed_suspects

if TYPE_CHECKING:
    from shapefuzz.commands.saving import PendingCase
    from shapefuzz.triage.suggestions import Suggester

# Shrinking the input decides what the finding says, so it gets this long even when --reduce-time is shorter.
_LEAST_SHRINK_SECONDS = 5
# Nearly every export has a warning, and few people open its case.
_WARNING_SECONDS = 1.5


def identify(working: WorkingModel, kind: str, node: str | None, severity: Severity) -> str:
    return finding_id(kind, severity, node and working.user_name(node), node and working.branch_of(node))


class _Unsaved(NamedTuple):
    """A finding whose case is still to be saved."""

    finding: Finding
    fault: Fault
    # Saved cases that share one of these keys have one cause.
    causes: tuple[str, ...]
    case: "PendingCase"


class FindingBook:
    """The findings of one model so far. What it holds survives an interruption or an error."""

    def __init__(self, settings: Settings, progress: ProgressReporter) -> None:
        self._settings, self._progress = settings, progress
        self._findings: dict[str, Finding] = {}
        # By id, the fault of each finding that leads its group.
        self._faults: dict[str, Fault] = {}
        # For each other finding of a group, the id of its leader.
        self._leaders: dict[str, str] = {}
        self._proof: Proof | None = None
        self._too_slow: list[Recipe] = []
        self._settled: set[FaultKey] = set()
        self._suggester: Suggester | None = None
        self._notes: list[str] = []
        self._unsaved: list[_Unsaved] = []

    @property
    def faults(self) -> dict[str, Fault]:
        return dict(self._faults)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes)

    def findings(self) -> tuple[Finding, ...]:
        """Return the findings in the report's order, with the known ones marked.

        The `accept` and `works` lines of the open failures are made to agree with each other.
        """
        findings = with_known(self._findings.values(), self._settings.known)
        if self._proof is None:
            return findings
        followed = {name: self._faults[leader] for name, leader in self._leaders.items()}
        return with_agreed_offers(findings, self._faults, followed, self._proof, self._too_slow)

    def settle(self, search: Search) -> None:
        """Look into every candidate that has no finding yet, the failures first. Doing so may turn up more."""
        self._too_slow = [recipe for recipe, result in search.log.results.items() if result.limit == "--timeout"]
        try:
            self._look_into_all(search)
        except KeyboardInterrupt:  # a second Ctrl-C waits for nothing
            self._unsaved.clear()
            raise
        finally:
            while self._unsaved:
                self._save_next_case()

    def _look_into_all(self, search: Search) -> None:
        """Look into each candidate that is not settled yet, a group at a time and the most urgent first.

        The groups are formed anew each time, since looking into one can add candidates. Cases whose reduction has
        finished are saved in between.
        """
        while True:
            while self._unsaved and self._unsaved[0].case.is_ready:
                self._save_next_case()
            unsettled = [candidate for candidate in search.log.candidates if candidate.key not in self._settled]
            if not unsettled:
                return
            group, *_less_urgent = groups_of(unsettled, search.oracle, search.log.results)
            self._settled.update(candidate.key for candidate in group.candidates)
            symptom = group.leader.symptom
            if overflow := self._overflow_before(search, symptom):
                self._faults[overflow] = clear_of_fringe(self._faults[overflow])
            elif not self._shows_only_where_unsteady(search, symptom) and not self._repeats_a_failure(search, group):
                self._look_into(search, group)

    def add_unconfirmed_suspects(self, search: Search) -> None:
        """Warn of what only the graph shows: mixed rows, an unread end, or a misshapen state. These have no case."""
        oracle, working, results = search.oracle, search.oracle.variant.working, search.log.results
        for suspect in unconfirmed_suspects(oracle, results):
            if suspect.regroups and suspect.fate is not Fate.KEEPS:
                diagnosis = diagnose_regrouping(suspect.node, suspect.output, suspect.example.sizes, working)
            else:
                diagnosis = diagnose_suspect(suspect.node, suspect.output, suspect.fate, working)
            self._warn(oracle, "batch_mixing", suspect.node, diagnosis, suspect.example)
        for cutoffs, example in unconfirmed_cutoffs(oracle, results):
            diagnosis = diagnose_cutoff(cutoffs, oracle.space, working)
            self._warn(oracle, "ignored_input", cutoffs[0].node, diagnosis, example)
        for state in short_states(oracle, results):
            node = oracle.variant.graph.producer[state.output].name
            diagnosis = diagnose_short_state(node, state.output, state.input, state.when, oracle.space, working)
            self._warn(oracle, "step_mismatch", node, diagnosis, state.example)

    def _warn(self, oracle: Oracle, kind: str, node: str, diagnosis: Diagnosis, example: Recipe) -> None:
        """Add a warning about a node that only the graph makes suspect. It has an example input, but no saved case."""
        finding = _bare_finding(oracle.variant.working, kind, node, "warning", diagnosis)
        finding = dataclasses.replace(finding, message=diagnosis.headline, shapes=oracle.space.shapes(example))
        self._findings.setdefault(finding.id, dataclasses.replace(finding, cause_key=origin_key(finding)))

    def _overflow_before(self, search: Search, symptom: Symptom) -> str | None:
        """Return the id of an overflow at an earlier node that explains this symptom too, or None. See fringes.py."""
        for name, fault in self._faults.items():
            if is_fringe_of(fault, symptom, search.oracle, search.log.results):
                return name
        return None

    def _shows_only_where_unsteady(self, search: Search, symptom: Symptom) -> bool:
        """Whether a wrong number showed only at sizes where results are known to vary from run to run.

        It is then no finding. Unwritten memory can hold the same numbers a few times by chance, and so pass for another
        fault.
        """
        if symptom.kind not in KINDS_OF_VALUES:
            return False
        unsteady = [fault.trigger.when for fault in self._faults.values() if fault.symptom.kind == UNSTEADY]
        where = any_of(when for when in unsteady if when is not None)
        recipes = showing(search.log.results, symptom.identity)
        return bool(recipes) and all(where.holds(search.oracle.space.point(recipe)) for recipe in recipes)

    def _repeats_a_failure(self, search: Search, group: Group) -> bool:
        """Whether a warning is an error at sizes that a failure's limit rules out already. One limit is one finding."""
        if group.leader.warning is None or group.leader.symptom.kind != "error" or not group.limits:
            return False
        errors = [fault for fault in self._faults.values() if fault.symptom.kind in RAISED_KINDS and not fault.warning]
        rules = [fault.trigger.broken_rule or fault.trigger.rule for fault in errors if not fault.is_of_values]
        failing = any_of(~rule.condition for rule in rules if rule)
        point = search.oracle.space.point(group.leader.failing)
        return failing.holds(point) and is_impossible(~joined(group.limits), ~failing, search.oracle.proof.least)

    def _look_into(self, search: Search, group: Group) -> None:
        """Have triage investigate a group, and enter its findings. What triage ran is handed on to the search.

        If the leader's fault does not show again it is dropped with a note, and the rest of the group wait for another
        turn.
        """
        # These are slow to import, and are not needed before the first fault. See preloading.py.
        from shapefuzz.triage.examples import with_telling_example
        from shapefuzz.triage.investigation import investigate, with_trigger
        from shapefuzz.triage.suggestions import Suggester

        oracle, symptom = search.oracle, group.leader.symptom
        working = oracle.variant.working
        working.require_unchanged()
        where = f" at {working.describe(symptom.node)}" if symptom.node else ""
        self._progress.announce(f"looking into a fault{where}")
        self._suggester = self._suggester or Suggester(oracle)
        inquiry = Inquiry(oracle, search.log.results)
        seconds = max(_LEAST_SHRINK_SECONDS, self._settings.reduce_time / 2)
        group = with_telling_example(inquiry, group, seconds)
        fault = investigate(inquiry, group, self._suggester, seconds)
        if fault and (case := self._begin_case(search, fault)):
            self._enter(oracle, group, with_trigger(inquiry, group, fault, seconds), case)
        search.absorb(inquiry.learnt)
        if fault is None:
            search.discard(group.leader)
            self._settled.difference_update(candidate.key for candidate in group.candidates[1:])
            self._notes.append(notes.not_again(symptom.kind, group.leader.failing.sizes))

    def _begin_case(self, search: Search, fault: Fault) -> "PendingCase | None":
        """Begin to reduce a fault. Returns None if it has a finding already."""
        from shapefuzz.commands.saving import PendingCase  # slow to import, as above

        symptom = fault.symptom
        name = identify(search.oracle.variant.working, symptom.kind, symptom.node, severity_of(fault.warning))
        if name in self._findings:
            return None
        seconds = self._settings.reduce_time
        if fault.warning:
            seconds = min(seconds, _WARNING_SECONDS)
        return PendingCase(name, fault, search, seconds)

    def _enter(self, oracle: Oracle, group: Group, fault: Fault, case: "PendingCase") -> None:
        """Make the finding of an investigated fault. It is announced once its case is saved.

        The other nodes of its group become findings too, under the leader's rule and with its case.
        """
        finding = _finding(oracle, fault)
        self._findings[finding.id], self._faults[finding.id] = finding, fault
        self._proof = oracle.proof
        others = [_follower(finding, fault, candidate, oracle) for candidate in group.candidates[1:]]
        for follower in others:
            if follower.id not in self._findings:
                self._findings[follower.id], self._leaders[follower.id] = follower, finding.id
        causes = dict.fromkeys([origin_key(finding), finding.cause_key, *(other.id for other in others)])
        self._unsaved.append(_Unsaved(finding, fault, tuple(causes), case))

    def _save_next_case(self) -> None:
        """Save the case that has waited longest, give it to each finding of its group, and announce the leader."""
        finding, fault, causes, case = self._unsaved.pop(0)
        try:
            saved = case.save(finding, fault, causes)
        except OSError as error:
            saved = finding
            self._notes.append(notes.cannot_save(self._settings.crashes, error))
        for name, member in self._findings.items():
            if self._leaders.get(name, name) == finding.id:
                self._findings[name] = dataclasses.replace(
                    member,
                    case=saved.case,
                    case_nodes=saved.case_nodes,
                    case_bytes=saved.case_bytes,
                    minimal=saved.minimal,
                )
        self._announce(finding.id)

    def _announce(self, new_id: str) -> None:
        """Tell the listener of a new finding, marked and counted as it will be in the report."""
        findings = self.findings()
        leaders = [finding for finding in findings if finding.same_cause_as is None]
        self._progress.count_failures(sum(finding.severity == "failure" and not finding.known for finding in leaders))
        for finding in findings:
            if finding.id == new_id:
                self._progress.emit(Found(self._progress.model, finding))


def _bare_finding(
    working: WorkingModel, kind: str, node: str | None, severity: Severity, diagnosis: Diagnosis
) -> Finding:
    """A finding with its identity, under the user's own names."""
    return Finding(
        id=identify(working, kind, node, severity),
        kind=kind,
        severity=severity,
        node=node and working.user_name(node),
        op=node and working.graph.nodes[node].op_type,
        branch=node and working.branch_of(node),
        origin=None,
        message="",
        shapes={},
        empty_input=False,
        diagnosis=diagnosis,
    )


def _finding(oracle: Oracle, fault: Fault) -> Finding:
    """Put a fault into words, under the user's own names. Its case is added once that is saved."""
    failing, _ = oracle.feeds.of(fault)
    space, working, symptom, trigger = oracle.space, oracle.variant.working, fault.symptom, fault.trigger
    severity, diagnosis = severity_of(fault.warning), diagnose(fault, space, working)
    flags = replay_flags(oracle.variant, oracle.checks.criteria.reference, symptom.kind)
    finding = dataclasses.replace(
        _bare_finding(working, symptom.kind, symptom.node, severity, diagnosis),
        origin=working.user_name(fault.origin) if fault.origin and fault.origin != symptom.node else None,
        message=symptoms.message(symptom),
        shapes=shown_shapes(fault, space),
        empty_input=has_empty_input(failing),
        found_after_seconds=round(fault.found_after, 3),
        dims=tuple(fault.dims),
        sets_limit=trigger.when is not None,
        flaky=fault.comes_and_goes is not None,
        replay_flags=(*flags, *flags_for_severity(space, fault.failing)),
        empty_dims=trigger.empty or tuple(space.empty_dims(fault.failing)),
        needs_all_empty=not trigger.empty and len(space.empty_dims(fault.failing)) > 1,
    )
    # The JSON report states the sizes only if it has a name for each variable of the condition.
    if trigger.rule and trigger.when is not None and trigger.when.variables <= space.plain_names.keys():
        is_proved = trigger.rule.basis is Basis.PROVED
        when = trigger.when.text(space.plain_names)
        finding = dataclasses.replace(finding, when=when, basis="proved" if is_proved else "observed")
    return dataclasses.replace(finding, cause_key=_cause_key(finding, fault, oracle.proof))


def _cause_key(finding: Finding, fault: Fault, proof: Proof) -> str:
    """Errors have one cause if one limit explains them. Wrong results have one if the same node is to blame."""
    trigger, broken = fault.trigger, fault.trigger.broken_rule
    if broken and finding.kind not in RAISED_KINDS and proof.broken_by(fault.failing):
        # The input runs only because the optimiser hides an error, so that error's limit explains this too.
        return rule_key("error", finding.severity, broken)
    if trigger.rule and fault.symptom.STOPS_A_TRACE:
        return rule_key(finding.kind, finding.severity, trigger.rule)
    return origin_key(finding)


def _follower(leader: Finding, fault: Fault, candidate: Fault, oracle: Oracle) -> Finding:
    """Return the finding for another node of the leader's group. It has its own id, symptom and input."""
    space, working, symptom = oracle.space, oracle.variant.working, candidate.symptom
    example = example_text(candidate.failing, space, blamed_dims(fault, space))
    led = leader.diagnosis
    diagnosis = Diagnosis(led.headline, symptom_text(symptom, working, example), accept=led.accept, caveat=led.caveat)
    own = _bare_finding(working, symptom.kind, symptom.node, leader.severity, diagnosis)
    return dataclasses.replace(
        leader,
        id=own.id,
        node=own.node,
        op=own.op,
        branch=own.branch,
        origin=None,
        message=symptoms.message(symptom),
        shapes=space.shapes(candidate.failing),
        diagnosis=diagnosis,
        sets_limit=False,
    )
