"""Makes a model's report from its search and its findings."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping

from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import evaluate, text
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.checks import KINDS, REFERENCE_KINDS
from shapefuzz.commands.comparing import Compared, summarise_comparison
from shapefuzz.commands.exploring import Exploration
from shapefuzz.commands.findings import FindingBook
from shapefuzz.commands.starting import Start
from shapefuzz.commands.targeting import targets_title
from shapefuzz.core.coverage import CheckCoverage
from shapefuzz.core.faults import Fault
from shapefuzz.core.results import CheckReport, DimReport, Finding, ModelReport, SkippedCase
from shapefuzz.core.rules import Limit
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Hindrance, Untested, conclude
from shapefuzz.core.symptoms import RAISED_KINDS
from shapefuzz.core.tangled import safe_step
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.core.warning_reasons import Because
from shapefuzz.model import surgery
from shapefuzz.reports import notes
from shapefuzz.reports.checks import check_reports, reason_text
from shapefuzz.reports.diagnosis import blamed_dims
from shapefuzz.reports.doubts import doubt_notes
from shapefuzz.reports.envelopes import envelope_report
from shapefuzz.reports.untested import untested_text
from shapefuzz.search.accidents import fixed_output_resize, lopsided_padding, pyramid_of_pools, traded_dims
from shapefuzz.search.check_coverage import check_coverage
from shapefuzz.search.envelope import Envelope
from shapefuzz.search.proof import Proof
from shapefuzz.search.runlog import RunLog, showing
from shapefuzz.search.runs_when import runs_when
from shapefuzz.search.searching import Search

_MOST_SKIPPED_CASES = 20


def untested_report(
    model: str,
    settings: Settings,
    untested: Untested,
    interrupted: bool,
    findings: tuple[Finding, ...] = (),
    target: str = "",
) -> ModelReport:
    """The report on a model whose test could not be started or finished."""
    report = _concluded(model, findings, settings, [untested], may_fail=False)
    return dataclasses.replace(report, target=target, interrupted=interrupted)


def _concluded(
    model: str, findings: tuple[Finding, ...], settings: Settings, hindrances: list[Untested], may_fail: bool = True
) -> ModelReport:
    """Return a report with its status and, if untested, the reason.

    Without `may_fail`, findings do not count for it.
    """
    status, untested = conclude(findings if may_fail else (), settings.strict, hindrances)
    error = untested_text(model, untested) if untested else None
    return ModelReport(model, status, findings=findings, seed=settings.seed, strict=settings.strict, error=error)


def model_report(model: str, start: Start, exploration: Exploration, book: FindingBook) -> ModelReport:
    """Return the report on a search that has ended: its status, findings, notes, checks and the sizes that were run."""
    search, findings, faults = start.search, book.findings(), book.faults
    oracle, log = search.oracle, search.log
    variant, settings, is_interrupted = oracle.variant, oracle.settings, oracle.variant.runner.stop.is_set()

    log.excuse({fault.symptom.identity for fault in faults.values() if fault.cause and fault.cause.is_only_a_name})
    coverage: dict[str, CheckCoverage] = {}
    compared = Compared()
    if oracle.bases:
        failed = {finding.kind for finding in findings if finding.severity == "failure"}
        coverage = check_coverage(oracle, log.results, failed)
        has_failed = conclude(findings, settings.strict, []).status == "failed"
        compared = summarise_comparison(oracle, log.results, has_failed)
    skipped_checks = _skipped_checks(coverage, settings)

    hindrances = [start.untested] if start.untested else []
    hindrances += _hindrances(search, findings, faults, skipped_checks, is_interrupted)
    if exploration.gap and not is_interrupted:
        hindrances.append(Untested(Hindrance.GAP, (exploration.gap,)))
    # That nothing was compared outranks a failure, but must not hide another reason for having no verdict.
    is_untested = conclude(findings, settings.strict, hindrances).untested is not None
    if compared.untested and not (is_interrupted or is_untested):
        hindrances.append(compared.untested)

    accidents = [notes.accident(outcome.status) for outcome in variant.executor.accidents]
    said = [*settings.notes, *start.notes, *exploration.notes, *book.notes, *accidents]
    said += [*_table_notes(search, faults), *_tracing_notes(search, faults), *compared.notes]
    report = dataclasses.replace(
        _concluded(model, findings, settings, hindrances),
        seconds=round(log.seconds, 3),
        inputs={port.name: str(port) for port in variant.inputs},
        nodes=surgery.node_count(variant.model),
        target=targets_title(variant, oracle.checks.criteria.reference),
        notes=tuple(dict.fromkeys(said)),
        interrupted=is_interrupted,
        coverage=exploration.coverage,
        comparison=compared.comparison,
        checks=_check_reports(coverage, search),
        not_run=_named_and_not_made(skipped_checks, settings),
        skipped_checks={kind: reason_text(verdict) for kind, verdict in skipped_checks.items()},
    )
    return _with_sizes(report, search, faults) if oracle.bases else report


def _skipped_checks(coverage: Mapping[str, CheckCoverage], settings: Settings) -> dict[str, NotChecked]:
    """The checks that were wanted and not made. One that does not apply counts only if the user named it."""
    skipped = {}
    for kind, each in coverage.items():
        is_wanted = settings.wants(kind) and kind not in RAISED_KINDS
        if each.verdict and is_wanted and (each.status == "not_checked" or _are_checks_named(settings)):
            skipped[kind] = each.verdict
    return skipped


def _are_checks_named(settings: Settings) -> bool:
    """Whether the user has narrowed the checks with --checks. Those that need a reference are off without that too."""
    return not all(settings.wants(kind) for kind in KINDS if kind not in REFERENCE_KINDS)


def _named_and_not_made(skipped_checks: Mapping[str, NotChecked], settings: Settings) -> tuple[str, ...]:
    return tuple(map(notes.named_check, skipped_checks)) if _are_checks_named(settings) else ()


def _check_reports(coverage: Mapping[str, CheckCoverage], search: Search) -> dict[str, CheckReport]:
    """Return how far each check went.

    Samples that are proved independent say little if the batch has a single size, so the report adds that size.
    """
    proof, reports = search.oracle.proof, check_reports(coverage)
    ran = [search.oracle.space.all_sizes(recipe) for recipe, result in search.log.results.items() if result.ran]
    for kind, report in reports.items():
        if report.up_to and not any(report.up_to.items() <= sizes.items() for sizes in ran):
            reports[kind] = dataclasses.replace(report, is_one_dim_at_a_time=True)
    mixing = reports.get("batch_mixing")
    if mixing and mixing.status == "proved" and proof.rows:
        batches = size_set(proof.demand_on(proof.rows.dim))
        if batches and batches.only is not None:
            reports["batch_mixing"] = dataclasses.replace(mixing, only_at={proof.rows.dim: batches.only})
    return reports


def _hindrances(
    search: Search,
    findings: tuple[Finding, ...],
    faults: Mapping[str, Fault],
    skipped_checks: Mapping[str, NotChecked],
    is_interrupted: bool,
) -> Iterator[Untested]:
    """Yield what keeps a search that found no failure from being a pass."""
    oracle = search.oracle
    if not findings and not search.log.passed:
        yield Untested(Hindrance.STOPPED_EARLY if is_interrupted else Hindrance.NO_CASE_FITS)
    if not oracle.bases:
        yield Untested(Hindrance.NOTHING_RAN)
    if not is_interrupted and all(kind in skipped_checks for kind in KINDS if oracle.settings.wants(kind)):
        yield Untested(Hindrance.NO_CHECK, (skipped_checks,))
    for finding in findings:
        warning = faults[finding.id].warning if finding.id in faults else None
        if warning and warning.because is Because.NEVER_FINITE and not finding.known:
            yield Untested(Hindrance.NEVER_FINITE)


def _with_sizes(report: ModelReport, search: Search, faults: Mapping[str, Fault]) -> ModelReport:
    """Return the report with its counts of cases, its table of sizes, and its `runs when` formula."""
    oracle, log = search.oracle, search.log
    proof, working = oracle.proof, oracle.variant.working
    counted = [fault for fault in faults.values() if fault.symptom.identity not in log.excused]
    # The limits of failures that only running has shown, which the table of sizes must respect too.
    observed = []
    for fault in counted:
        trigger = fault.trigger
        if trigger.rule and not (fault.warning or trigger.needs_empty_input or trigger.follows_values):
            observed += [limit for limit in trigger.rule.limits if limit not in proof.limits]
    # A longer input runs if its positions are made to stay in their table, but nobody feeds such positions.
    steps = oracle.space.generation
    if steps and any(oracle.space.runs_past_its_positions(fault.failing) for fault in faults.values()):
        observed.append(Limit(steps.limit))
    of_values = {fault.symptom.identity for fault in faults.values() if fault.is_of_values}
    unruly = {label for fault in counted if _follows_sizes_by_no_rule(fault) for label in fault.dims}
    of_other_dims = {fault.symptom.identity for fault in faults.values() if fault.trigger.spares_other_sizes}
    of_guesses = {fault.symptom.identity for fault in faults.values() if _rests_on_a_guess(fault)}
    unruly |= {label for fault in faults.values() if _rests_on_a_guess(fault) for label in fault.dims}
    envelope = Envelope(oracle, log, observed, of_values, unruly, of_other_dims, of_guesses)
    errors = [fault.trigger for fault in faults.values() if fault.symptom.kind in RAISED_KINDS]
    runs = dataclasses.replace(runs_when(proof, working.graph, errors), confirmed=min(proof.confirmed, log.cases))
    dims = _with_safe_steps(envelope.dims(), proof)
    return dataclasses.replace(
        report,
        not_run=(*_ends_not_run(search, dims), *report.not_run),
        cases=log.cases,
        passed=log.passed,
        skipped=log.skipped.total(),
        skipped_cases=tuple(itertools.islice(_skipped_cases(log), _MOST_SKIPPED_CASES)),
        dims=dims,
        grid=envelope.grid(),
        envelope=envelope_report(runs, oracle.space, working.describe),
    )


def _rests_on_a_guess(fault: Fault) -> bool:
    """Whether an error follows the sizes only beside values that we guessed, such as a grid that must fit a length."""
    is_guessed = fault.warning is not None and fault.warning.because is Because.GUESSED_VALUES
    return is_guessed and fault.symptom.kind == "error" and not fault.is_of_values


def _follows_sizes_by_no_rule(fault: Fault) -> bool:
    """Whether ordinary sizes bring on a failure, and nothing says which sizes are clear of it."""
    trigger = fault.trigger
    return not (fault.warning or fault.is_of_values or trigger.needs_empty_input or trigger.rule or trigger.accept)


def _with_safe_steps(dims: dict[str, DimReport], proof: Proof) -> dict[str, DimReport]:
    """Fill in `multiple_of` for the dims of a tangled limit that all multiples of some step, such as 32, satisfy."""
    for limit in proof.limits:
        safe = safe_step(limit.condition, proof.space)
        if safe is None or safe.step == 1:
            continue
        for label in safe.labels:
            period = math.lcm(safe.step, dims[label].multiple_of or 1)
            dims = dims | {label: dataclasses.replace(dims[label], multiple_of=period)}
    return dims


def _ends_not_run(search: Search, dims: Mapping[str, DimReport]) -> Iterator[str]:
    """Yield a note for each end of a user's range, and each upper end that the exporter declared, that was not run."""
    space = search.oracle.space
    stated = {label: dim.sizes for label, dim in space.dims.items() if dim.stated} | dict(space.limits)
    tried = [recipe for recipe, result in search.log.results.items() if result.status != "skipped"]
    points = [space.all_sizes(recipe) for recipe in tried]
    for label, dim in dims.items():
        ends = []
        if label in stated:
            ends = stated[label].ends()
        elif dim.declared and dim.tied_to is None:
            _, greatest = dim.declared
            ends = [] if greatest is None else [greatest]
        for end in ends:
            if all(point.get(label) != end for point in points):
                yield notes.end_of_range(label, end, is_stated=label in stated)
    # A config beside the model may declare a context length, which limits a sum of dims such as past + new.
    for context in space.declarations_in_force:
        tokens = context.written.high
        if context.config and tokens and all(evaluate(context.size, point) != tokens for point in points):
            yield notes.end_of_range(text(context.size, space.reading_order), tokens, is_stated=False)


def _tracing_notes(search: Search, faults: Mapping[str, Fault]) -> Iterator[str]:
    """Yield notes on sizes that run, but whose numbers only a reference could judge."""
    oracle, proof = search.oracle, search.oracle.proof
    if not oracle.bases:
        return
    # These also say why `accept` leaves sizes out, which it does beside a reference too.
    if oracle.checks.criteria.reference is None or any(fault.trigger.accept for fault in faults.values()):
        yield from doubt_notes(proof.doubts, oracle.space, oracle.variant.working.describe)
    if oracle.checks.criteria.reference is not None:
        return
    if pools := pyramid_of_pools(oracle.variant.graph, proof.analysis):
        yield notes.traced_pools([oracle.variant.working.describe(pool) for pool in pools])
    if convolution := lopsided_padding(oracle.variant.graph, proof.analysis):
        yield notes.traced_padding(oracle.variant.working.describe(convolution))
    resize = fixed_output_resize(oracle.variant.graph, proof.analysis)
    if resize and all(fault.origin != resize for fault in faults.values()):
        yield notes.traced_resize(oracle.variant.working.describe(resize))
    # A failure says so itself. Once it has been accepted, the doubt must not go with it.
    has_a_product = any(comparison.size.degree > 1 for comparison in proof.runs.comparisons)
    if has_a_product and all(fault.warning for fault in faults.values()):
        allowed = proof.runs & oracle.space.free_condition(oracle.space.allowed)
        traded = traded_dims(allowed, oracle.space.point(oracle.bases[0]), oracle.space)
        if traded and oracle.space.batch not in traded:
            yield notes.several_shapes(traded)


def _table_notes(search: Search, faults: Mapping[str, Fault]) -> Iterator[str]:
    """Yield a note for each kind of failure that the report's table of sizes would hide.

    It has a row for each dim, so it cannot show a failure that needs values or follows no rule.
    """
    if not search.log.passed or not search.oracle.space.dims:
        return
    failures = [fault for fault in faults.values() if fault.warning is None]
    triggers = [fault.trigger for fault in failures if fault.symptom.identity not in search.log.excused]
    if len(triggers) < len(failures):
        yield notes.PASSED_BUT_FOR_A_SHAPE
    # Mixing that has flags but no rule is in the table, which clears no batch from its size on.
    hidden = [trigger for trigger in triggers if trigger.rule or not trigger.accept]
    if any(trigger.follows_values or trigger.escapes for trigger in hidden):
        yield notes.PASSED_ON_SOME_VALUES
    elif any(trigger.rule is None and not trigger.needs_empty_input for trigger in hidden):
        yield notes.PASSED_WITHOUT_A_RULE
    if any(fault.symptom.kind == "batch_mixing" for fault in failures):
        yield notes.LATER_NODES_MAY_MIX
    if triggers and (sizes := _passed_though_regrouped(search)):
        yield notes.passed_though_regrouped(sizes)
    if any(map(_rests_on_a_guess, faults.values())):
        yield notes.UNTESTED_FOR_A_GUESS
    if unexplained := _empty_dims_without_a_finding(search, faults):
        yield notes.also_when_empty(unexplained)


def _passed_though_regrouped(search: Search) -> dict[str, int] | None:
    """Return the smallest sizes that passed, though a Reshape merges or splits the samples and mixing was not judged.

    A single sample that is cut apart has no neighbour to be mixed with, and merged samples have no rows to compare.
    """
    space, proof = search.oracle.space, search.oracle.proof
    if proof.rows is None or solve(proof.whole_rows & proof.runs, least=proof.least) is None:
        return None
    passed = {recipe: result for recipe, result in search.log.results.items() if result.status == "passed"}
    for recipe in sorted(passed, key=space.elements):
        if space.empty_dims(recipe) or proof.whole_rows.holds(space.point(recipe)):
            continue
        verdict = passed[recipe].verdicts.get("batch_mixing")
        if recipe.sizes.get(proof.rows.dim) == 1 or isinstance(verdict, NotChecked):
            return dict(recipe.sizes)
    return None


def _empty_dims_without_a_finding(search: Search, faults: Mapping[str, Fault]) -> list[str]:
    """Return the dims whose being 0 raises an error that no headline names, since its node has a failure too."""
    space, proof = search.oracle.space, search.oracle.proof
    named: set[str] = set()
    for fault in faults.values():
        if fault.symptom.kind in RAISED_KINDS:
            named |= {*blamed_dims(fault, space), *fault.trigger.empty}
    found: set[str] = set()
    errors = [(kind, node) for kind, node in search.log.failures if kind == "error"]
    for error in errors:
        for recipe in showing(search.log.results, error):
            empty = space.empty_dims(recipe)
            if len(empty) == 1 and not proof.fails_beside_empty_dims(recipe):
                found.update(empty)
    return [label for label in space.dims if label in found - named]


def _skipped_cases(log: RunLog) -> Iterator[SkippedCase]:
    """Yield each case that a limit kept from running, with the inputs whose values differ from a run at its sizes."""
    ran = {tuple(recipe.sizes.items()): recipe for recipe, result in reversed(log.results.items()) if result.ran}
    for recipe, result in log.results.items():
        if result.limit and not result.ran:
            twin = ran.get(tuple(recipe.sizes.items()), recipe)
            yield SkippedCase(recipe.sizes, result.limit, tuple(recipe.patterns_unlike(twin)))
