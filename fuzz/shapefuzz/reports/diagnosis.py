"""Joins a pattern, a symptom and a cause into a diagnosis."""

from collections.abc import Mapping

import numpy as np

from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Oddity, shapes_of
from hypothesis_onnx.shapes.simplify import SizeSet, size_set
from hypothesis_onnx.shapes.sizes import Variable
from shapefuzz.checks import WHATEVER_THE_INPUT
from shapefuzz.core.faults import NeedsOddInput, Why
from shapefuzz.core.results import Diagnosis
from shapefuzz.core.text import first_of, shortened
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model.working import WorkingModel
from shapefuzz.reports import rules
from shapefuzz.reports.causes import advice_text, cause_text
from shapefuzz.reports.repairs import suggestion_texts
from shapefuzz.reports.statements import WORDINGS, fill, say
from shapefuzz.triage.investigation import Fault
from shapefuzz.triage.patterns import Pattern
from shapefuzz.triage.sources import source_line

Shapes = Mapping[str, tuple[int, ...]]
_MOST_INPUTS_SHOWN = 3
_MAKE_THEIR_INPUTS = ("nondeterministic", "padding_sensitive", "step_mismatch")
_VALUES = {
    "blank": "is blank",
    "absent": "is left out",
    "lowest": "holds its lowest values",
    "highest": "holds its highest values",
    "padded": "hides padding",
    "short": "is below its dim in every row",
    "large": "holds huge values",
    "pixels": "holds values up to 255",
    "sample": "is your sample",
    "onward": "counts on from the past",
}


def symptom_text(symptom: Symptom, working: WorkingModel, shapes: Shapes, passing: Shapes) -> str:
    """The inputs whose shapes differ from the passing ones come first."""
    names = sorted(shapes, key=lambda name: shapes[name] == passing.get(name))
    shown = first_of([f"{shortened(name)}{list(shapes[name])}" for name in names], _MOST_INPUTS_SHOWN)
    place = f" at {shown}" if shown and symptom.kind not in WHATEVER_THE_INPUT else ""
    if symptom.node and symptom.kind != "interface":
        return f"{working.describe(symptom.node)} {fill(WORDINGS[symptom.kind].node, symptom)}{place}: {say(symptom)}"
    return say(symptom) + place


def _values_text(fault: Fault, name: str) -> str:
    space, given = fault.pattern.space, fault.evidence.failing[name]
    pattern, argument = split(fault.pair.failing.patterns[name])
    port, role, called = space.ports[name], space.roles[name], repr(shortened(name))
    if pattern == "fill":
        value = {"0": "false", "1": "true"}[argument] if port.type_name == "bool" else argument
        return f"{called} is {value}" if port.fixed_count == 1 else f"{called} is all {value}"
    if pattern == "framed":
        return f"{called} starts with {argument.replace(',', ' and ends with ')}"
    if pattern == "sample" and role.kind in ("index", "position") and np.size(given) and np.max(given) > role.high:
        return f"{called} runs past the {role.high + 1} rows of its table"
    return f"{called} " + (
        f"holds {argument}" if pattern == "spike" else _VALUES.get(pattern, f"holds {pattern} values")
    )


def _when(fault: Fault) -> str:
    pair, pattern, space = fault.pair, fault.pattern, fault.pattern.space
    sizes = pair.failing.sizes
    if empty := space.empty_dims(pair.failing):
        if pattern.empty:
            return f"at {rules.sizes_text(dict.fromkeys(pattern.empty, 0), 'or')}"
        needed = [name for name in empty if name in pair.dims] or empty
        return f"{'at' if needed[1:] else 'on some inputs with'} {rules.sizes_text(dict.fromkeys(needed, 0))}"
    if fault.comes_and_goes:
        return "now and then"
    if pair.passing is None and not pattern.rule:
        return "on every input tried" if pair.finished else "on the input below"
    if fault.cause and fault.cause.found_nothing and not pattern.rule:
        blank = any(pair.failing.patterns[name] == "blank" for name in pair.inputs)
        return "when nothing is detected" + ", as on a blank input" * blank
    if pair.caveat == NeedsOddInput(Oddity("sliver")) and not pattern.rule:
        return f"at {rules.sizes_text({name: sizes[name] for name in space.sides})}"
    if pattern.rule and not pattern.follows_values:
        return rules.when_text(pattern.rule, space)
    if pattern.follows_values or not pair.dims:
        named = " and ".join(_values_text(fault, name) for name in pair.inputs[:2])
        start = "on some inputs where" if pattern.is_occasional else "when"
        words = f"{start} {named}" if named and not pair.dims else "on some values"
        if pattern.rule:
            return f"{words}, {rules.when_text(pattern.rule, space)}"
        return words + ", at any size tried" * pattern.at_any_size
    assert pair.passing
    if pair.inputs:  # the input that passes has other values too
        return f"on some inputs, as at {rules.sizes_text({name: sizes[name] for name in pair.dims})}"
    passes_at = " and ".join(str(pair.passing.sizes[name]) for name in pair.dims)
    return f"at {rules.sizes_text({name: sizes[name] for name in pair.dims})}, but not at {passes_at}"


def _headline(fault: Fault) -> str:
    symptom, pattern = fault.evidence.symptom, fault.pattern
    kind, is_empty = symptom.kind, bool(pattern.space.empty_dims(fault.pair.failing))
    what = fill(WORDINGS[kind].model, symptom)
    if kind == "output_shape" and symptom.caveat:
        return say(symptom) + f" {_when(fault)}" * is_empty
    if kind in WHATEVER_THE_INPUT:
        return what
    if kind == "error" and pattern.rule and not (is_empty or pattern.follows_values):
        in_generation = " in generation" * pattern.space.runs_past_its_positions(fault.pair.failing)
        at_one = " (at 1 only by broadcasting)" * pattern.broadcasts
        return rules.limit_text(pattern.rule, pattern.space, pattern.reaches_edges) + in_generation + at_one
    return what if _goes_without_saying(fault) else f"{what} {_when(fault)}"


def _goes_without_saying(fault: Fault) -> bool:
    """Mixing takes two samples, and a check that makes its own inputs is not put to the smallest ones."""
    kind, pair, rule = fault.pair.symptom.kind, fault.pair, fault.pattern.rule
    if kind == "batch_mixing":
        return not rule or (len(rule.limits) == 1 and size_set(rule.condition) == SizeSet((), 1, 1, (0,), 1))
    is_unexplored = pair.passing is None or pair.caveat is not None  # no rule is sought for a warning
    return kind in _MAKE_THEIR_INPUTS and not rule and is_unexplored and not fault.comes_and_goes


def _names_the_oddity(fault: Fault) -> bool:
    """Whether the headline names the empty dim, or the input whose values are odd."""
    pair, oddity = fault.pair, fault.pattern.space.oddity(fault.pair.failing)
    if oddity is None or oddity.is_empty:
        return oddity is not None and pair.caveat is not None
    return pair.caveat == NeedsOddInput(oddity) and oddity.input in pair.inputs[:2] and not pair.dims


def _works(pattern: Pattern) -> str | None:
    """Only where the rule leaves a reader to work them out."""
    parts = pattern.rule.condition.comparisons if pattern.rule else ()
    is_plain = all(isinstance(atom, Variable) for part in parts for atom in part.size.atoms)
    if is_plain or not pattern.works or not pattern.works[0]:
        return None
    names = " x ".join(map(shortened, pattern.works[0]))
    return f"{names} = " + ", ".join(" x ".join(map(str, sizes.values())) for sizes in pattern.works)


def diagnose(fault: Fault) -> Diagnosis:
    evidence, pattern, cause = fault.evidence, fault.pattern, fault.cause
    symptom, working = evidence.symptom, evidence.variant.working
    blamed = [name for name in (cause.node if cause else symptom.origin, symptom.node) if name]
    doubt = fault.comes_and_goes and "it comes and goes: it showed in {} of {} fresh processes".format(
        *fault.comes_and_goes
    )
    fix, then, command = (
        suggestion_texts(evidence.suggestion, working.describe, cause.node if cause else symptom.node)
        if evidence.suggestion
        else (advice_text(cause) if cause else None, (), None)
    )
    return Diagnosis(
        headline=_headline(fault),
        symptom=symptom_text(symptom, working, shapes_of(evidence.failing), shapes_of(evidence.passing or {})),
        cause=cause_text(cause, working.describe) if cause else None,
        source=next(filter(None, (source_line(working.graph.nodes[name]) for name in blamed)), None),
        fix=fix,
        accept=pattern.accept and rules.accept_flags(pattern.accept),
        caveat=say(fault.pair.caveat) if fault.pair.caveat else doubt,
        caveat_is_implied=_names_the_oddity(fault),
        then=then,
        fix_command=command,
        works=_works(pattern),
        reference=say(fault.opinion) if fault.opinion and fault.opinion != fault.pair.caveat else None,
    )


def culprit(fault: Fault) -> str:
    """Whose bug it looks like."""
    symptom = fault.pair.symptom
    if symptom.kind == "optimizer_mismatch" and fault.cause and fault.cause.why is Why.STALE_STORED_SHAPE:
        return "the model's: the runtime trusts a stored shape that is wrong"
    if symptom.kind == "optimizer_mismatch" and symptom.STOPS_A_TRACE:
        return "the model's, whose graph cannot take this input, and the runtime's, which hides that"
    return WORDINGS[symptom.kind].culprit
