"""The first line of a finding. It says what goes wrong and when, as in "the model fails when length is over 64"."""

import numpy as np

from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.periodic import size_set
from shapefuzz.core.causes import Why
from shapefuzz.core.faults import Fault, IdLimit, RoughLimit
from shapefuzz.core.symptoms import INPUT_INDEPENDENT
from shapefuzz.core.text import listed, shortened
from shapefuzz.core.warning_reasons import Because, for_unusual_input
from shapefuzz.reports import symptoms
from shapefuzz.reports.conditions import failing_text
from shapefuzz.reports.filling import Describe
from shapefuzz.reports.rules import example_text, sizes_text, when_text

_MOST_INPUTS_BLAMED = 2
# These checks make inputs of their own, and are not put to the smallest ones.
_MAKE_THEIR_INPUTS = ("nondeterministic", "padding_sensitive", "step_mismatch")
# What an input with each pattern of values does.
_VALUES = {
    "blank": "is blank",
    "absent": "is left out",
    "lowest": "holds its lowest values",
    "highest": "holds its highest values",
    "padded": "hides padding",
    "left-padded": "hides padding in front",
    "short": "is less than the full length in every row",
    "large": "holds huge values",
    "pixels": "holds values up to 255",
    "sample": "is your sample",
    "onward": "counts on from the past",
}


def headline(fault: Fault, space: Space, describe: Describe) -> str:
    """Return a finding's first line: what the model does wrong, and when, unless that goes without saying."""
    symptom = fault.symptom
    is_empty = bool(space.empty_dims(fault.failing))
    if symptom.kind == "output_shape" and symptom.warning:
        what = symptoms.message(symptom)
        return f"{what} {_when_empty(fault, space)}" if is_empty else what
    what = symptoms.what_the_model_does(symptom)
    if symptom.kind in INPUT_INDEPENDENT:
        return what
    if is_empty:
        return f"{what} {_when_empty(fault, space)}"
    if fault.cause and fault.cause.why is Why.BATCH_NAMED_TWICE:
        return f"output {symptom.output!r} declares the batch on an axis that is no batch"
    if fault.cause and fault.cause.is_wrong_at_every_size:
        return f"output {symptom.output!r} has its axes in another order than it declares"
    if (rule := fault.trigger.rule) and fault.trigger.starts_later:
        too_long = [limit.dim for limit in rule.limits if not limit.condition.holds(fault.failing.sizes)]
        sizes = sizes_text({dim: size for dim, size in fault.failing.sizes.items() if dim in too_long})
        return f"{what} at {sizes}, since a node stops short {when_text(rule, space)}"
    if beyond := fault.trigger.broken_rule:
        return f"{what} at some sizes where {failing_text(~beyond.condition, space)}"
    if fault.trigger.spares_other_sizes:
        return f"{what} at some sizes, such as {example_text(fault.failing, space, fault.dims)}"
    if short := fault.trigger.short_piece:
        return f"{what} if one is short (that was seen only with a piece of length {short} or less)"
    if _sizes_go_without_saying(fault):
        return what
    if fault.trigger.rule and space.runs_past_its_positions(fault.failing):
        what += " in generation"
    text = f"{what} {_when(fault, space, describe)}"
    if fault.trigger.rule and symptom.assumes_empty_cache:
        text += ", as checked with an empty cache"
    if allowance := fault.trigger.padding_allowance:
        text += f", not counting padding (the id {allowance.pad_id})" if allowance.pad_id else ", not counting padding"
        if allowance.longest:
            text += f", or over {allowance.longest} with it"
    if fault.trigger.may_raise_first:
        text += ", if it runs at all"
    if fault.trigger.may_run_if_optimised:
        text += ", though optimisation lets some of those sizes run"
    if symptom.kind == "error" and fault.cause and fault.cause.why is Why.UNROLLED:  # it is no mere least length
        steps, _, dim = fault.cause.facts
        if fault.trigger.rule and fault.trigger.rule.condition.variables == {dim}:
            text += f", and has a loop over that dim unrolled for exactly {steps} steps"
    return text


def says_why_it_is_a_warning(fault: Fault, space: Space) -> bool:
    """Whether the headline names the empty dim or the odd values that make a fault only a warning."""
    unusual = space.unusual_input(fault.failing)
    if unusual is None or fault.warning is None:
        return False
    is_named = unusual.input in fault.inputs[:_MOST_INPUTS_BLAMED] and not fault.dims
    return unusual.is_empty or (fault.warning == for_unusual_input(unusual) and is_named)


def _sizes_go_without_saying(fault: Fault) -> bool:
    """Whether a headline should name no sizes, since they would tell of the check and not of the fault.

    Mixing takes two samples, and padding two positions. A check that makes its own inputs is not put to the smallest.
    """
    rule = fault.trigger.rule
    if fault.symptom.kind == "batch_mixing" and rule is None:
        return True
    if fault.symptom.kind in ("batch_mixing", "padding_sensitive") and rule:
        clear = size_set(rule.condition)
        return clear is not None and clear.only == 1
    if fault.symptom.kind not in _MAKE_THEIR_INPUTS or rule or fault.comes_and_goes:
        return False
    if fault.symptom.kind == "padding_sensitive" and fault.inputs and not fault.dims:
        return True  # the values that pass are mostly those that cannot be told from padding
    return fault.passing is None or fault.warning is not None  # no rule is sought for a warning


def _when(fault: Fault, space: Space, describe: Describe) -> str:
    """The words that follow what the model does, for an input that is not empty."""
    trigger = fault.trigger
    if fault.comes_and_goes:
        return "now and then"
    if trigger.value_limit:
        return _when_past(trigger.value_limit)
    if trigger.rule:
        return _when_values(fault, space) if trigger.follows_values else when_text(trigger.rule, space)
    if fault.warning and fault.warning.because is Because.NOTHING_PASSED:  # our inputs may be at fault
        return "on every input that shapefuzz could make up"
    if fault.passing is None:
        every = "any" if fault.symptom.kind == "output_shape" else "every"  # that headline has a "not" in it
        return f"on {every} input tried" if fault.is_shrunk else "on the input below"
    if fault.cause and fault.cause.found_nothing:
        return _when_nothing_is_found(fault, space, describe(fault.cause.node))
    if fault.warning and fault.warning.unusual and fault.warning.unusual.kind == "sliver":
        return f"at {sizes_text({side: fault.failing.sizes[side] for side in space.sides})}"
    if trigger.follows_values or not fault.dims:
        return _when_values(fault, space)
    if fault.warning and fault.warning.because is Because.GUESSED_VALUES:  # a larger input just holds more of them
        return f"on some values of {shortened(str(fault.warning.facts[0]))!r}"
    # No rule is known, so the other dims may matter too.
    failing = example_text(fault.failing, space, fault.dims)
    if fault.inputs:  # the input that passes has other values too
        return f"on some inputs, such as one with {failing}"
    passing = sizes_text({name: fault.passing.sizes[name] for name in fault.dims})
    return f"at some sizes, such as {failing} (but not with {passing})"


def _when_past(limit: RoughLimit | IdLimit) -> str:
    """Say when a fault shows that starts past a limit in which the values have a say."""
    if isinstance(limit, RoughLimit):
        return f"when {shortened(limit.label)} is over about {limit.size} (the exact limit depends on the values)"
    allowed = shortened(limit.items) if limit.per_item == 1 else f"{limit.per_item} * {shortened(limit.items)}"
    too_many = "is not" if limit.is_exact else "is over"
    return f"when the number of ids in {shortened(limit.input)!r} that equal {limit.id} {too_many} {allowed}"


def _when_nothing_is_found(fault: Fault, space: Space, finder: str) -> str:
    """Say when a fault shows that needs the node `finder` to select nothing.

    Only a model that is fed measurements detects things. Ids and masks are the caller's own choice.
    """
    chosen = [name for name in fault.inputs if space.roles[name].kind in ("mask", "index")]
    if chosen and not fault.dims:
        return _when_values(fault, space)
    if all(role.kind != "real" for role in space.roles.values()):
        return f"when {finder} finds nothing"
    if any(fault.failing.patterns[name] == "blank" for name in fault.inputs):
        return "when nothing is detected, as on a blank input"
    return "when nothing is detected"


def _when_empty(fault: Fault, space: Space) -> str:
    """Say which dims must be 0 for a fault to show."""
    trigger = fault.trigger
    if trigger.empty:
        always = _when_always_empty(trigger.empty, trigger.harmless_together)
        sometimes = listed(map(shortened, trigger.sometimes_empty), "or") if trigger.sometimes_empty else None
        return f"{always}, and on some inputs where {sometimes} is 0" if sometimes else always
    needed = space.empty_dims(fault.failing)  # shrinking has filled the others
    if len(needed) == len(space.dims) > 1:
        return f"when {listed(map(shortened, needed))} are each 0"
    if len(needed) > 1:
        return f"on some inputs where {listed(map(shortened, needed))} are each 0"
    return f"on some inputs where {shortened(needed[0])} is 0"


def _when_always_empty(empty: tuple[str, ...], harmless_together: tuple[str, ...]) -> str:
    """Say that each of these dims brings a fault on by being 0, unless the harmless ones are all 0."""
    dims = listed(map(shortened, empty), "or")
    if others := [shortened(label) for label in harmless_together if label not in empty]:
        return f"when {dims} is 0 and {listed(others)} {'is' if len(others) == 1 else 'are'} not"
    return f"when just one of {listed(map(shortened, empty))} is 0" if harmless_together else f"when {dims} is 0"


def _when_values(fault: Fault, space: Space) -> str:
    """Say which inputs must hold which values for a fault to show, and at which sizes if that is known."""
    trigger = fault.trigger
    words = "on some values"
    needed: list[str] = []
    if fault.inputs and not fault.dims:
        # Shrinking has given default values to each input that can do with them, so the others are needed too.
        unusual = [name for name, pattern in fault.failing.patterns.items() if pattern != space.generated[name]]
        if not unusual and not trigger.rule and not trigger.branch_inputs:  # only special values are clear of it
            return "on ordinary values"
        needed = list(dict.fromkeys([*fault.inputs, *unusual]))
    own = needed[:_MOST_INPUTS_BLAMED]
    if blamed := dict.fromkeys([*own, *trigger.branch_inputs]):
        named = " and ".join(_values_text(fault, space, name) for name in blamed)
        # A fault that shows with two special ids at a text's ends may need only one of them, and anywhere.
        if any(split(fault.failing.patterns[name])[0] == "framed" for name in own):
            return f"on some values, such as when {named}"
        is_enough = own == needed and not trigger.is_occasional
        words = f"when {named}" if is_enough else f"on some inputs where {named}"
    elif trigger.blank_inputs:
        named = " and ".join(f"{shortened(name)!r} is blank" for name in trigger.blank_inputs[:_MOST_INPUTS_BLAMED])
        return f"on some values, such as when {named}"
    if trigger.rule and not blamed:  # values that were never tried may bring it on at other sizes
        return f"{words}; that was seen only {when_text(trigger.rule, space)}"
    if trigger.rule:
        return f"{words}, but only {when_text(trigger.rule, space)}"
    return f"{words}, at any size tried" if trigger.at_any_size else words


def _values_text(fault: Fault, space: Space, name: str) -> str:
    """What one input holds in the failing case, as in "'mask' is all 0"."""
    pattern, argument = split(fault.failing.patterns[name])
    port, role, called = space.ports[name], space.roles[name], repr(shortened(name))
    if pattern == "fill":
        value = {"0": "false", "1": "true"}[argument] if port.type_name == "bool" else argument
        return f"{called} is {value}" if port.fixed_count == 1 else f"{called} is all {value}"
    if pattern == "framed":
        first, last = argument.split(",")
        return f"{called} holds {first}" if first == last else f"{called} starts with {first} and ends with {last}"
    if pattern in ("lowest", "highest") and role.kind in ("size", "count") and port.fixed_count:
        return f"{called} is {shortened(str(np.asarray(space.feed(fault.failing, [name])[name]).tolist()))}"
    if pattern == "spike":
        return f"{called} holds {argument}"
    if pattern == "sample" and role.kind in ("index", "position"):
        given = space.feed(fault.failing, [name])[name]
        if np.size(given) and np.max(given) > role.high:
            return f"{called} runs past the {role.high + 1} rows of its table"
    return f"{called} {_VALUES.get(pattern, f'holds {pattern} values')}"
