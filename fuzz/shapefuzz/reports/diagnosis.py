"""Joins a pattern, a symptom and a cause into a diagnosis."""

from hypothesis_onnx.inputs.space import has_empty_input, shapes_of
from shapefuzz.checks import WHATEVER_THE_INPUT
from shapefuzz.core.faults import Why
from shapefuzz.core.results import Diagnosis
from shapefuzz.reports.causes import advice_text, cause_text
from shapefuzz.reports.statements import WORDINGS, fill, say
from shapefuzz.triage.evidence import Evidence
from shapefuzz.triage.investigation import Fault
from shapefuzz.triage.patterns import Pattern
from shapefuzz.triage.sources import source_line

_MOST_INPUTS_SHOWN = 3


def _inputs_text(evidence: Evidence) -> str:
    """The inputs whose shapes differ from the passing ones come first."""
    shapes, passing = shapes_of(evidence.failing), shapes_of(evidence.passing or {})
    names = sorted(shapes, key=lambda name: shapes[name] == passing.get(name))
    shown = ", ".join(f"{name}{list(shapes[name])}" for name in names[:_MOST_INPUTS_SHOWN])
    return shown + (f" and {len(names) - _MOST_INPUTS_SHOWN} more" if len(names) > _MOST_INPUTS_SHOWN else "")


def _headline(evidence: Evidence, pattern: Pattern) -> str:
    symptom = evidence.symptom
    kind = symptom.kind
    what = fill(WORDINGS[kind].model, symptom)
    if kind == "output_shape" and symptom.caveat:
        return say(symptom) + f" {pattern.when}" * has_empty_input(evidence.failing)
    if kind in WHATEVER_THE_INPUT:
        return what
    if kind == "error" and pattern.limit:
        return pattern.limit
    # That mixing takes two samples goes without saying.
    return what if kind == "batch_mixing" and " equals " not in pattern.when else f"{what} {pattern.when}"


def diagnose(fault: Fault) -> Diagnosis:
    evidence, pattern, cause = fault.evidence, fault.pattern, fault.cause
    symptom, working = evidence.symptom, evidence.variant.working
    inputs = "" if symptom.kind in WHATEVER_THE_INPUT else _inputs_text(evidence)
    place = f" at {inputs}" if inputs else ""
    if symptom.node and symptom.kind != "interface":
        said = f"{working.describe(symptom.node)} {WORDINGS[symptom.kind].node}{place}: {say(symptom)}"
    else:
        said = say(symptom) + place
    blamed = [name for name in (cause.node if cause else symptom.origin, symptom.node) if name]
    return Diagnosis(
        headline=_headline(evidence, pattern),
        symptom=said,
        cause=cause_text(cause, working.describe) if cause else None,
        source=next(filter(None, (source_line(working.graph.nodes[name]) for name in blamed)), None),
        fix=advice_text(cause) if cause else None,
        accept=None if symptom.kind in WHATEVER_THE_INPUT else pattern.accept,
        caveat=say(fault.pair.caveat) if fault.pair.caveat else None,
        then=tuple(
            "; ".join(filter(None, [cause_text(later, working.describe), advice_text(later)])) for later in fault.later
        ),
    )


def culprit(fault: Fault) -> str:
    """Whose bug it looks like."""
    symptom = fault.pair.symptom
    if symptom.kind == "optimizer_mismatch" and fault.cause and fault.cause.why is Why.STALE_STORED_SHAPE:
        return "the model's: the runtime trusts a stored shape that is wrong"
    if symptom.kind == "optimizer_mismatch" and symptom.STOPS_A_TRACE:
        return "the model's, whose graph cannot take this input, and the runtime's, which hides that"
    return WORDINGS[symptom.kind].culprit
