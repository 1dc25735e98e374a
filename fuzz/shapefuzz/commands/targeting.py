"""What a user should know about the targets and the reference, before any case runs and after the last."""

import dataclasses
import math
from collections import Counter, defaultdict

from hypothesis_onnx.errors import InputError, listing
from hypothesis_onnx.inputs.space import Space, shapes_of
from shapefuzz.checks import REFERENCE_KINDS, interface
from shapefuzz.core.comparison import Comparison
from shapefuzz.core.results import ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import count, first_of, shortened
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.tally import Tally
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner

_MOST_NAMED = 5


def targets_title(variant: Variant) -> str:
    ours = variant.runner.target.title(variant.runner.version)
    return f"{ours} against {Compared(variant).title}" if variant.executor.other else ours


def replay_flags(variant: Variant, kind: str) -> tuple[str, ...]:
    """What `replay` needs beside a case, which records no interpreter. A reference's outputs are in the case."""
    other, reference = variant.executor.other, variant.executor.reference
    needs_other = other and kind in REFERENCE_KINDS and (reference is None or reference.working)
    flags = {"--python": variant.runner.python, "--compare-python": other.python if other and needs_other else None}
    return tuple(word for flag, python in flags.items() if python for word in (flag, python))


def load_on_targets(variant: Variant) -> Outcome:
    """Raises InputError where the model is sound but a target cannot take it, since that is no fault."""
    name, other = variant.working.path, variant.executor.other
    if not (loaded := variant.runner.load(variant.program())).ok:
        if loaded.status == "out_of_memory" and variant.runner.target.is_accelerated:
            raise InputError(
                f"{variant.runner.target.name} has no room for {name}: {loaded.said.rstrip('.')}. "
                "Free the device's memory, lower --jobs, or choose another device."
            )
        if way := messages.way_to_load(loaded.message):
            raise InputError(f"{name} cannot be loaded here: {loaded.said.rstrip('.')}. {way}")
    elif reference := variant.executor.reference:
        reference.require_fit(variant.working.graph)
    elif other and not other.target.is_implied and not (theirs := other.load(Compared(variant).program)).ok:
        target = other.target
        said = theirs.said.rstrip(".")
        raise InputError(
            f"{target.name} cannot load {target.file or name}, so nothing can be compared: {said}. "
            "Run it without --compare."
        )
    return loaded


def target_notes(variant: Variant) -> list[str]:
    notes = _interpreter(variant.runner) + _placement(variant.runner, variant.program())
    if variant.executor.other:
        compared = Compared(variant)
        notes += _interpreter(compared.runner) + _placement(compared.runner, compared.program)
        if moved := interface.moved_channels(variant):
            notes.append(
                f"The converted file has its channels last ({', '.join(moved)}). That is usual, and was mapped."
            )
        if left := [p.name for p in variant.outputs if p.name in variant.random_values or p.container != "tensor"]:
            notes.append(f"Outputs that are random or no tensors were not compared: {listing(left)}.")
    return notes


def with_comparison(report: ModelReport, variant: Variant, space: Space, settings: Settings) -> ModelReport:
    """A finished report, with what came of its comparisons. If none could be made, the model is untested."""
    tally, other = variant.executor.tally, variant.executor.other
    if other is None or not settings.wants("target_mismatch") or report.status == "untested":
        return report
    title, reasons = Compared(variant).title, Counter(tally.never_made.values())
    if tally.errors:
        comparison = Comparison(title, len(tally.errors), reasons.total(), tally.line, _errors_by_size(tally, space))
        notes = (*report.notes, _comparison_note(comparison, tally, reasons) + _left_out(variant))
        return dataclasses.replace(report, notes=notes, comparison=comparison)
    if not reasons or report.interrupted:
        if variant.executor.reference is None or report.status == "failed" or report.interrupted:
            return report
        reasons["no input that both take was run"] = 1
    why = reasons.most_common(1)[0][0]
    if tally.refusal:
        feed, said = tally.refusal
        passed = ", ".join(f"{name}={feed[name].dtype}{list(shape)}" for name, shape in shapes_of(feed).items())
        why = f"given {passed or 'the inputs'}, it failed: {said.rstrip('.')}"
    if other.target.is_implied or (report.status == "failed" and variant.executor.reference is None):
        return dataclasses.replace(report, skipped_checks={**report.skipped_checks, "target_mismatch": why})
    way_out = "Correct the reference, or give an input that both take with --sample FILE."
    error = f"{report.model}: no case could be compared with {title}: {why}. {way_out}"
    return dataclasses.replace(report, status="untested", error=error)


def _errors_by_size(tally: Tally, space: Space) -> dict[str, tuple[tuple[int, float | None, float | None], ...]]:
    def shown(error: float) -> float | None:
        return float(f"{error:.3g}") if math.isfinite(error) else None

    by_size = {}
    for label in space.dims:
        axes = [axis for axis, other in space.labels.items() if other == label and axis.position >= 0]
        errors = defaultdict(list)
        for shapes, error in tally.errors.items() if axes else ():
            if shape := dict(shapes).get(axes[0].input):
                errors[shape[axes[0].position]].append(error)
        by_size[label] = tuple((size, shown(min(seen)), shown(max(seen))) for size, seen in sorted(errors.items()))
    return {label: rows for label, rows in by_size.items() if rows}


def _comparison_note(comparison: Comparison, tally: Tally, reasons: Counter[str]) -> str:
    note = f"It was compared with {comparison.reference} at {count(comparison.compared, 'input shape')}."
    if finite := [error for error in tally.errors.values() if math.isfinite(error)]:
        start = "The largest" if len(finite) == len(tally.errors) else "Where a number measures it, the largest"
        note += f" {start} error was {max(finite):.2g} of the output, and the line is at {tally.line:g}."
    return note + "".join(
        f" {number} more could not be compared: {reason}." for reason, number in reasons.most_common()
    )


def _left_out(variant: Variant) -> str:
    names = [port.name for port in variant.outputs if port.name not in variant.executor.tally.outputs]
    groups = {
        "a random operator has a say": [name for name in names if name in variant.random_values],
        "one side gives no tensor": [name for name in names if name not in variant.random_values],
    }
    named = {why: first_of([repr(shortened(name)) for name in group], _MOST_NAMED) for why, group in groups.items()}
    return "".join(f" Never compared, since {why}: {outputs}." for why, outputs in named.items() if outputs)


def _interpreter(runner: Runner) -> list[str]:
    if runner.python == runner.target.python:
        return []
    return [f"{runner.target.name} was found in the active environment, and ran in {runner.python}."]


def _placement(runner: Runner, program: Program) -> list[str]:
    if not runner.target.is_accelerated:
        return []
    provider, left = runner.target.provider, runner.describe(program).get("left_to_cpu")
    if left is None:
        return [
            f"ONNX Runtime {runner.version} does not say which nodes {provider} left to the CPU; 1.24 and newer do."
        ]
    if not runner.describe(program).get("took_any", True):
        raise InputError(
            f"{provider} takes no node of this model, so it would run on the CPU alone. Check its device and options."
        )
    if not left:
        return [f"{provider} left no node to the CPU."]
    named = first_of([f"{op} {name!r}" for op, name in left], _MOST_NAMED)
    return [f"{provider} left {count(len(left), 'node')} to the CPU: {named}."]
