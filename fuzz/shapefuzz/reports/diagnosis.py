"""Puts a fault into words: its headline, its example, its cause and what to do."""

from collections.abc import Mapping

import numpy as np

from hypothesis_onnx.axes import Fate
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import Variable
from shapefuzz.core.causes import Why
from shapefuzz.core.faults import Fault, Trigger
from shapefuzz.core.results import Diagnosis
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Symptom
from shapefuzz.core.text import first_of, shortened
from shapefuzz.core.warning_reasons import Because, WarningReason, for_unusual_input
from shapefuzz.reports import rules, symptoms
from shapefuzz.reports.causes import advice_text, cause_text
from shapefuzz.reports.filling import Nodes
from shapefuzz.reports.repairs import suggestion_texts
from shapefuzz.reports.warning_reasons import warning_text

Shapes = Mapping[str, tuple[int, ...]]
_MOST_INPUTS_SHOWN = 3
_MOST_INPUTS_BLAMED = 2
# These checks make inputs of their own, and are not put to the smallest ones.
_MAKE_THEIR_INPUTS = ("nondeterministic", "padding_sensitive", "step_mismatch")
_VALUES = {
    "blank": "is blank",
    "absent": "is left out",
    "lowest": "holds its lowest values",
    "highest": "holds its highest values",
    "padded": "hides padding",
    "left-padded": "hides padding in front",
    "short": "is below its dim in every row",
    "large": "holds huge values",
    "pixels": "holds values up to 255",
    "sample": "is your sample",
    "onward": "counts on from the past",
}


def diagnose(fault: Fault, space: Space, nodes: Nodes) -> Diagnosis:
    pair, cause, symptom = fault.pair, fault.cause, fault.symptom
    fix, command = advice_text(cause) if cause else None, None
    then: tuple[str, ...] = ()
    if fault.suggestion:
        fix, then, command = suggestion_texts(fault.suggestion, nodes.describe, cause.node if cause else symptom.node)
    sources = [nodes.source_line(name) for name in (fault.origin, symptom.node) if name]
    passing = space.shapes(pair.passing) if pair.passing else {}
    has_own_opinion = fault.opinion and not (pair.warning and pair.warning.because is Because.BOTH_REFUSE)
    return Diagnosis(
        headline=_headline(fault, space),
        symptom=symptom_text(symptom, nodes, shown_shapes(fault, space), passing),
        cause=cause_text(cause, nodes.describe) if cause else None,
        source=next(filter(None, sources), None),
        fix=fix,
        accept=fault.trigger.accept and rules.accept_flags(fault.trigger.accept),
        caveat=_note(fault),
        caveat_is_implied=_headline_says_why(fault, space),
        then=then,
        fix_command=command,
        works=_works(fault.trigger),
        reference=symptoms.opinion_text(fault.opinion) if fault.opinion and has_own_opinion else None,
    )


def shown_shapes(fault: Fault, space: Space) -> Shapes:
    """The shapes of the failing input's tensors. An optional input that is left out has none."""
    recipe = fault.pair.failing
    given = [
        port.name for port in space.inputs if port.container == "tensor" and recipe.patterns[port.name] != "absent"
    ]
    return {name: shape for name, shape in space.shapes(recipe).items() if name in given}


def symptom_text(symptom: Symptom, nodes: Nodes, shapes: Shapes, passing: Shapes) -> str:
    """The inputs whose shapes differ from the passing ones come first."""
    names = sorted(shapes, key=lambda name: shapes[name] == passing.get(name))
    shown = first_of([f"{shortened(name)}{list(shapes[name])}" for name in names], _MOST_INPUTS_SHOWN)
    place = f" at {shown}" if shown and symptom.kind not in INPUT_INDEPENDENT else ""
    if symptom.node and symptom.kind != "interface":
        does = symptoms.what_the_node_does(symptom)
        return f"{nodes.describe(symptom.node)} {does}{place}: {symptoms.message(symptom)}"
    return symptoms.message(symptom) + place


def diagnose_suspect(node: str, output: str, fate: Fate, nodes: Nodes) -> Diagnosis:
    """For a node at which the graph mixes rows, though no run has shown a wrong result."""
    called = f"output {shortened(output)!r}"
    if fate is Fate.DROPS:
        headline, note = f"{called} has no row for each sample", "that is a fault unless it is meant to sum up a batch"
    elif fate is Fate.FOLDS:
        headline, note = f"{called} has several rows for each sample", "a caller must then split it by itself"
    else:
        headline = "the graph lets samples in a batch affect each other"
        note = warning_text(WarningReason(Because.NOT_CONFIRMED))
    seen = f"{nodes.describe(node)} works across the samples, and {called} depends on it"
    return Diagnosis(headline, seen, source=nodes.source_line(node), caveat=note)


def culprit(fault: Fault) -> str:
    """Whose bug it looks like."""
    symptom = fault.symptom
    if symptom.kind == "optimizer_mismatch" and fault.cause and fault.cause.why is Why.STALE_STORED_SHAPE:
        return "the model's: the runtime trusts a stored shape that is wrong"
    if symptom.kind == "optimizer_mismatch" and symptom.STOPS_A_TRACE:
        return "the model's, whose graph cannot take this input, and the runtime's, which hides that"
    return symptoms.WORDINGS[symptom.kind].culprit


def _note(fault: Fault) -> str | None:
    if fault.pair.warning:
        return warning_text(fault.pair.warning)
    if fault.comes_and_goes is None:
        return None
    shown, tries = fault.comes_and_goes
    if not shown:
        return f"it showed after earlier calls in one session, and in none of {tries} fresh processes"
    return f"it comes and goes: it showed in {shown} of {tries} fresh processes"


def _headline(fault: Fault, space: Space) -> str:
    symptom, trigger, failing = fault.symptom, fault.trigger, fault.pair.failing
    is_empty = bool(space.empty_dims(failing))
    what = symptoms.what_the_model_does(symptom)
    if symptom.kind == "output_shape" and symptom.warning:
        return f"{symptoms.message(symptom)} {_when(fault, space)}" if is_empty else symptoms.message(symptom)
    if symptom.kind in INPUT_INDEPENDENT:
        return what
    if symptom.kind == "error" and trigger.rule and not (is_empty or trigger.follows_values):
        words = rules.limit_text(trigger.rule, space, trigger.reaches_edges)
        if space.runs_past_its_positions(failing):
            words += " in generation"
        return f"{words} (at 1 only by broadcasting)" if trigger.broadcasts else words
    return what if _sizes_go_without_saying(fault, space) else f"{what} {_when(fault, space)}"


def _sizes_go_without_saying(fault: Fault, space: Space) -> bool:
    """Mixing takes two samples, and a check that makes its own inputs is not put to the smallest ones."""
    pair, rule = fault.pair, fault.trigger.rule
    if fault.symptom.kind == "batch_mixing":
        clear = size_set(rule.condition) if rule and len(rule.limits) == 1 else None
        return rule is None or bool(clear and not clear.ranges and clear.start == clear.end == 1)
    is_unexplored = pair.passing is None or pair.warning is not None  # no rule is sought for a warning
    has_no_sizes = not rule and not fault.comes_and_goes and not space.empty_dims(pair.failing)
    return fault.symptom.kind in _MAKE_THEIR_INPUTS and has_no_sizes and is_unexplored


def _when(fault: Fault, space: Space) -> str:
    """The words that follow what the model does, such as "when batch is over 1"."""
    pair, trigger, sizes = fault.pair, fault.trigger, fault.pair.failing.sizes
    if space.empty_dims(pair.failing):
        return _when_empty(fault, space)
    if fault.comes_and_goes:
        return "now and then"
    if trigger.rule is None:
        if pair.passing is None:
            return "on every input tried" if pair.finished else "on the input below"
        if fault.cause and fault.cause.found_nothing:
            is_blank = any(pair.failing.patterns[name] == "blank" for name in pair.inputs)
            return "when nothing is detected, as on a blank input" if is_blank else "when nothing is detected"
        if pair.warning and pair.warning.unusual and pair.warning.unusual.kind == "sliver":
            return f"at {rules.sizes_text({name: sizes[name] for name in space.sides})}"
    elif not trigger.follows_values:
        return rules.when_text(trigger.rule, space)
    if trigger.follows_values or not pair.dims:
        return _when_values(fault, space)
    assert pair.passing
    failing_sizes = rules.sizes_text({name: sizes[name] for name in pair.dims})
    if pair.inputs:  # the input that passes has other values too
        return f"on some inputs, as at {failing_sizes}"
    return f"at {failing_sizes}, but not at {' and '.join(str(pair.passing.sizes[name]) for name in pair.dims)}"


def _when_empty(fault: Fault, space: Space) -> str:
    if fault.trigger.empty:
        return f"at {rules.sizes_text(dict.fromkeys(fault.trigger.empty, 0), 'or')}"
    empty = space.empty_dims(fault.pair.failing)
    needed = [name for name in empty if name in fault.pair.dims] or empty
    start = "at" if len(needed) > 1 else "on some inputs with"
    return f"{start} {rules.sizes_text(dict.fromkeys(needed, 0))}"


def _when_values(fault: Fault, space: Space) -> str:
    pair, trigger = fault.pair, fault.trigger
    words = "on some values"
    if pair.inputs and not pair.dims:
        named = " and ".join(_values_text(fault, space, name) for name in pair.inputs[:_MOST_INPUTS_BLAMED])
        words = f"on some inputs where {named}" if trigger.is_occasional else f"when {named}"
    if trigger.rule:
        return f"{words}, {rules.when_text(trigger.rule, space)}"
    return f"{words}, at any size tried" if trigger.at_any_size else words


def _values_text(fault: Fault, space: Space, name: str) -> str:
    pattern, argument = split(fault.pair.failing.patterns[name])
    port, role, called = space.ports[name], space.roles[name], repr(shortened(name))
    if pattern == "fill":
        value = {"0": "false", "1": "true"}[argument] if port.type_name == "bool" else argument
        return f"{called} is {value}" if port.fixed_count == 1 else f"{called} is all {value}"
    if pattern == "framed":
        first, last = argument.split(",")
        return f"{called} starts with {first} and ends with {last}"
    if pattern == "spike":
        return f"{called} holds {argument}"
    if pattern == "sample" and role.kind in ("index", "position"):
        given = space.feed(fault.pair.failing, [name])[name]
        if np.size(given) and np.max(given) > role.high:
            return f"{called} runs past the {role.high + 1} rows of its table"
    return f"{called} {_VALUES.get(pattern, f'holds {pattern} values')}"


def _headline_says_why(fault: Fault, space: Space) -> bool:
    """Whether the headline names the empty dim or the odd values that make a fault only a warning."""
    pair, unusual = fault.pair, space.unusual_input(fault.pair.failing)
    if unusual is None or pair.warning is None:
        return False
    is_named = unusual.input in pair.inputs[:_MOST_INPUTS_BLAMED] and not pair.dims
    return unusual.is_empty or (pair.warning == for_unusual_input(unusual) and is_named)


def _works(trigger: Trigger) -> str | None:
    """Examples of sizes that work, only where the rule leaves a reader to work them out."""
    parts = trigger.rule.condition.comparisons if trigger.rule else ()
    is_plain = all(isinstance(atom, Variable) for part in parts for atom in part.size.atoms)
    if is_plain or not trigger.works or not trigger.works[0]:
        return None
    names = " x ".join(map(shortened, trigger.works[0]))
    return f"{names} = " + ", ".join(" x ".join(map(str, sizes.values())) for sizes in trigger.works)
