"""Joins a pattern, a symptom and a cause into a diagnosis."""

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.empty_output import has_empty_input
from shapefuzz.checks.evidence import Evidence
from shapefuzz.checks.symptom import WHATEVER_THE_INPUT
from shapefuzz.core.results import Diagnosis
from shapefuzz.triage.contrast import Cause
from shapefuzz.triage.patterns import Pattern
from shapefuzz.triage.sources import source_line

# For each kind: what the model does, and what the node does.
_WORDS = {
    "load_error": ("the model does not load", "is refused"),
    "error": ("the model fails", "fails"),
    "crash": ("the process dies", "crashes"),
    "hang": ("the model hangs", "does not return"),
    "out_of_memory": ("memory runs out", "exhausts the memory"),
    "output_shape": ("an output breaks its declared shape", "sets the shape"),
    "nonfinite": ("an output holds NaN or infinity", "makes the first one"),
    "batch_mixing": ("samples in a batch affect each other", "mixes rows"),
    "optimizer_mismatch": ("optimisation changes the result", "is the first to differ"),
    "empty_output": ("an output comes back empty", "is the first to be empty"),
    "target_mismatch": ("the two targets disagree", "is the first to differ"),
    "interface": ("the compared target has another interface", ""),
}
_MOST_INPUTS_SHOWN = 3


def shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}


def _inputs_text(evidence: Evidence) -> str:
    """The inputs whose shapes differ from the passing ones come first."""
    shapes, passing = shapes_of(evidence.failing), shapes_of(evidence.passing or {})
    names = sorted(shapes, key=lambda name: shapes[name] == passing.get(name))
    shown = ", ".join(f"{name}{list(shapes[name])}" for name in names[:_MOST_INPUTS_SHOWN])
    return shown + (f" and {len(names) - _MOST_INPUTS_SHOWN} more" if len(names) > _MOST_INPUTS_SHOWN else "")


def _headline(evidence: Evidence, pattern: Pattern) -> str:
    symptom = evidence.symptom
    kind = symptom.kind
    what = symptom.message if kind == "empty_output" else _WORDS[kind][0]
    if kind == "output_shape" and symptom.caveat:
        return symptom.message + f" {pattern.when}" * has_empty_input(evidence.failing)
    what = what.replace("an output", f"output {symptom.output!r}", 1) if what.startswith("an output") else what
    if kind in WHATEVER_THE_INPUT:
        return what
    if kind == "error" and pattern.limit:
        return pattern.limit
    # That mixing takes two samples goes without saying.
    return what if kind == "batch_mixing" and " equals " not in pattern.when else f"{what} {pattern.when}"


def diagnose(
    evidence: Evidence, pattern: Pattern, cause: Cause | None, caveat: str | None, blockers: list[str]
) -> Diagnosis:
    symptom, working = evidence.symptom, evidence.variant.lab.working
    inputs = "" if symptom.kind in WHATEVER_THE_INPUT else _inputs_text(evidence)
    place = f" at {inputs}" if inputs else ""
    if symptom.node and symptom.kind != "interface":
        said = f"{working.describe(symptom.node)} {_WORDS[symptom.kind][1]}{place}: {symptom.message}"
    else:
        said = symptom.message + place
    blamed = [name for name in (cause.node if cause else symptom.origin, symptom.node) if name]
    return Diagnosis(
        headline=_headline(evidence, pattern),
        symptom=said,
        cause=cause.text if cause else None,
        source=next(filter(None, (source_line(working.graph.nodes[name]) for name in blamed)), None),
        fix=cause.fix if cause else None,
        accept=None if symptom.kind in WHATEVER_THE_INPUT else pattern.accept,
        caveat=caveat,
        then=tuple(blockers),
    )
