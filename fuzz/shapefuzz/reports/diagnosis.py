"""Puts a fault into words: its example, its cause and what to do. The headline is made in headlines.py."""

from collections.abc import Iterator, Mapping, Sequence

from hypothesis_onnx.axes import Fate
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.semantics.values import Cutoff
from hypothesis_onnx.shapes.conditions import Condition, any_of, at_least
from hypothesis_onnx.shapes.sizes import Variable, variable
from hypothesis_onnx.shapes.solver import solve
from shapefuzz.core.causes import Why, cause_of_cutoff
from shapefuzz.core.comparison import LostSize
from shapefuzz.core.faults import Fault, ShapeSource, Trigger, Withheld
from shapefuzz.core.results import Diagnosis
from shapefuzz.core.symptoms import INPUT_INDEPENDENT, Raised, Symptom
from shapefuzz.core.text import listed, shortened
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.reports import rules, symptoms
from shapefuzz.reports.causes import advice_text, cause_text
from shapefuzz.reports.conditions import failing_text
from shapefuzz.reports.filling import Nodes
from shapefuzz.reports.headlines import headline, says_why_it_is_a_warning
from shapefuzz.reports.repairs import suggestion_texts
from shapefuzz.reports.targets import lost_size_text
from shapefuzz.reports.warning_reasons import warning_text

Shapes = Mapping[str, tuple[int, ...]]
# A note that names sizes by more comparisons than this is hard to take in.
_MOST_COMPARISONS = 3
NEEDS_A_LONGER_TIMEOUT = "the largest size that is offered must be run for a verdict, which may need a longer --timeout"
_SHAPE_SOURCES = {
    ShapeSource.GRID: "the graph has a constant grid of one shape",
    ShapeSource.CONFIG: "config.json gives one shape as its image_size",
}
_WITHHELD = {
    Withheld.REGROUPED: "a Reshape seems to regroup the samples at sizes that run",
    Withheld.STRETCHED: "those that avoid this failure can run only if an axis of 1 is broadcast",
    Withheld.SEVERAL_SHAPES: "several shapes fit one fixed size, and all but the exported one may give wrong numbers",
    Withheld.SWAPPED_AXES: "at a batch of 1 that node sees a sequence of a single step",
    Withheld.UNJUDGED: "the results could not be checked at some of the sizes that avoid this failure",
    Withheld.OTHER_VALUES: "with other values, this failure shows at other sizes too",
}


def diagnose(fault: Fault, space: Space, nodes: Nodes) -> Diagnosis:
    """Return all the sentences of one finding. A verified repair takes the place of general advice."""
    cause, symptom, trigger = fault.cause, fault.symptom, fault.trigger
    fix = advice_text(cause) if cause else None
    command = None
    then: tuple[str, ...] = ()
    if fault.suggestion:
        fix, then, command = suggestion_texts(fault.suggestion, nodes.describe, cause.node if cause else symptom.node)
    # Where an earlier node is to blame, the line of the failing one would point at innocent code.
    blamed = fault.origin or symptom.node
    example = rules.example_text(fault.failing, space, blamed_dims(fault, space))
    if symptom.kind == "output_shape":
        blamed = fault.origin
    return Diagnosis(
        headline=headline(fault, space, nodes.describe),
        symptom=symptom_text(symptom, nodes, example),
        cause=_cause(fault, space, nodes),
        source=nodes.source_line(blamed) if blamed else None,
        fix=fix,
        accept=rules.accept_flags(trigger.accept) if trigger.accept else None,
        caveat=_note(fault, space),
        caveat_is_implied=says_why_it_is_a_warning(fault, space),
        then=then,
        fix_command=command,
        works=works_text(trigger),
        reference=_opinion(fault, space),
    )


def _cause(fault: Fault, space: Space, nodes: Nodes) -> str | None:
    """Return the cause in words. It was checked on one input, so it says so if the headline names other limits too."""
    if fault.cause is None:
        return None
    text = cause_text(fault.cause, nodes.describe)
    return f"in the example above, {text}" if _has_other_limits(fault, space) else text


def _has_other_limits(fault: Fault, space: Space) -> bool:
    """Return whether the rule has several kinds of limit. The same demand on two dims is one kind.

    The cause was checked only on the example, so it may then explain just a part of the rule.
    """
    rule = fault.trigger.rule
    if rule is None or space.empty_dims(fault.failing):
        return False
    point = space.point(fault.failing)
    kept: set[str] = set()
    broken: set[str] = set()
    for limit in rule.limits:
        for part in limit.condition.conjuncts:
            # Without its names, the same demand on height and on width counts once.
            form = part.text(dict.fromkeys(part.variables, "size"))
            (kept if part.holds(point) else broken).add(form)
    return len(broken) > 1 or (bool(broken) and not kept <= broken)


def shown_shapes(fault: Fault, space: Space) -> Shapes:
    """The shapes of the failing input's tensors. An optional input that is left out has none."""
    recipe = fault.failing
    shapes = space.shapes(recipe)
    tensors = [port.name for port in space.inputs if port.container == "tensor"]
    return {name: shapes[name] for name in tensors if recipe.patterns[name] != "absent"}


def blamed_dims(fault: Fault, space: Space) -> set[str]:
    """The dims and flags that have a part in a fault."""
    blamed = {*fault.dims, *space.empty_dims(fault.failing)}
    if fault.trigger.rule:
        blamed |= fault.trigger.rule.condition.variables
    return blamed


def symptom_text(symptom: Symptom, nodes: Nodes, example: str) -> str:
    """What was seen, at which node and at which sizes."""
    message = symptoms.message(symptom)
    place = f" at {example}" if example and symptom.kind not in INPUT_INDEPENDENT else ""
    if isinstance(symptom, Raised) and symptom.is_unoptimised:
        other = symptom.node_if_optimised
        instead = f"the runtime names {shortened(other)!r}" if other else "the message is another"
        message += f" (with optimisation off; with it on, {instead})"
    if symptom.node and symptoms.WORDINGS[symptom.kind].node:
        return f"{symptoms.what_the_node_does(symptom, nodes.describe(symptom.node))}{place}: {message}"
    return message + place


def diagnose_suspect(node: str, output: str, fate: Fate, nodes: Nodes) -> Diagnosis:
    """Return the sentences for a node at which the graph may mix rows, though no run has shown a wrong result."""
    called = f"output {shortened(output)!r}"
    if fate is Fate.DROPS:
        title = f"{called} does not have one row for each sample"
        note = "that is a fault unless it is meant to sum up a batch"
    elif fate is Fate.FOLDS:
        title = f"{called} does not keep the batch as an axis of its own"
        note = "it has no single row for each sample, so a caller must work out which part belongs to which"
    else:
        title = "samples in a batch may affect each other"
        note = warning_text(WarningReason(Because.NOT_CONFIRMED))
    action = "puts the samples on one axis with other entries" if fate is Fate.FOLDS else "works across the samples"
    seen = f"{nodes.describe(node)} {action}, and {called} depends on it"
    return Diagnosis(title, seen, source=nodes.source_line(node), caveat=note)


def diagnose_regrouping(node: str, output: str, sizes: Mapping[str, int], nodes: Nodes) -> Diagnosis:
    """Return the sentences for a Reshape that merges or splits the samples at some sizes, such as these."""
    called = f"output {shortened(output)!r}"
    return Diagnosis(
        f"{called} does not have one row for each sample at some sizes, such as {rules.sizes_text(sizes)}",
        f"{nodes.describe(node)} merges or splits the samples there, and {called} depends on it",
        source=nodes.source_line(node),
        caveat="that node then merges or splits the samples, which is a fault unless it is meant",
    )


def diagnose_cutoff(cutoffs: Sequence[Cutoff], space: Space, nodes: Nodes) -> Diagnosis:
    """Return the sentences for a node that stops short of the end of these dims, though the end has some effect."""
    too_long = any_of(at_least(variable(each.dim), each.longest + 1) for each in cutoffs)
    cutoff = cutoffs[0]
    cause = cause_of_cutoff(cutoff)
    return Diagnosis(
        f"a part of the graph stops short of the input's end when {failing_text(too_long, space)}",
        cause_text(cause, nodes.describe),
        source=nodes.source_line(cutoff.node),
        fix=advice_text(cause),
        caveat="results at those sizes may be wrong",
    )


def diagnose_short_state(node: str, output: str, fed: str, when: Condition, space: Space, nodes: Nodes) -> Diagnosis:
    """Return the sentences for a state that comes back, at some sizes, with a shape that its input does not take."""
    output, fed = repr(shortened(output)), repr(shortened(fed))
    return Diagnosis(
        f"output {output} cannot be fed back as {fed} when {failing_text(when, space)}",
        f"{nodes.describe(node)} then gives it a shape that {fed} does not take",
        source=nodes.source_line(node),
        caveat="the next call then raises",
    )


def culprit(fault: Fault) -> str:
    """Whose bug it looks like."""
    symptom = fault.symptom
    if symptom.kind == "optimizer_mismatch" and fault.cause and fault.cause.why is Why.STALE_STORED_SHAPE:
        return "the model's: the runtime trusts a stored shape that is wrong"
    if symptom.kind == "optimizer_mismatch" and symptom.STOPS_A_TRACE:
        return "the model's, whose graph cannot take this input, and the runtime's, which hides that"
    return symptoms.WORDINGS[symptom.kind].culprit


def _opinion(fault: Fault, space: Space) -> str | None:
    """What the reference does with the input, unless the reason for a warning says that already."""
    warning = fault.warning
    if fault.opinion is None or (warning and warning.because is Because.BOTH_REFUSE):
        return None
    if isinstance(fault.opinion, LostSize):
        return lost_size_text(fault.opinion, space)
    return symptoms.opinion_text(fault.opinion)


def _note(fault: Fault, space: Space) -> str | None:
    """Return a finding's note: why it is only a warning, that it comes and goes, or what to know of its sizes."""
    if fault.warning:
        return warning_text(fault.warning)
    if fault.comes_and_goes:
        shown, tries = fault.comes_and_goes
        if not shown:
            return f"it showed after earlier calls in one session, and in none of {tries} fresh processes"
        return f"it comes and goes: it showed in {shown} of {tries} fresh processes"
    if fault.trigger.traded_dims:
        dims = listed(map(shortened, fault.trigger.traded_dims))
        return f"{withheld_text(Withheld.SEVERAL_SHAPES)}; give the {dims} of the export with --dim"
    if fault.trigger.withheld:
        return withheld_text(fault.trigger.withheld)
    if fault.cause and fault.cause.takes_the_wrong_axis and fault.trigger.accept:
        return "a batch of 1 has nothing to mix, but its result is wrong too if that node was meant for another axis"
    return "; ".join(_doubts_about_sizes(fault.trigger, space)) or None


def _doubts_about_sizes(trigger: Trigger, space: Space) -> Iterator[str]:
    """Yield what there is to know of the sizes that keep to a rule, and may still give wrong numbers."""
    if (stretched := trigger.stretched) is not None:
        is_short = len(stretched.variables) == 1 or len(stretched.comparisons) <= _MOST_COMPARISONS
        sizes = f"when {failing_text(stretched, space)}" if is_short else _at_some_sizes(stretched, space)
        yield f"{sizes}, the graph runs only because an axis of 1 is broadcast, so those sizes are not offered"
    # Under a failure that is about one side alone, a word on the area would refer to nothing.
    is_about_an_area = trigger.rule is not None and any(
        each.size.degree > 1 for each in trigger.rule.condition.comparisons
    )
    if trigger.fixes_an_area and is_about_an_area:
        yield _area_text(trigger)
    elif trigger.shape_source and not trigger.fixes_an_area:
        yield f"{_SHAPE_SOURCES[trigger.shape_source]}, so others with as many cells are not offered"
    if trigger.shortest:
        short = listed((f"{shortened(dim)} is under {size}" for dim, size in trigger.shortest.items()), "or")
        yield f"results are also in doubt when {short}, since the node then works on entries that are not there"


def _at_some_sizes(condition: Condition, space: Space) -> str:
    example = solve(condition, least=space.least) or {}
    sizes = {label: example[label] for label in space.dims if label in example and label in condition.variables}
    return f"at some sizes, such as {rules.sizes_text(sizes)}" if sizes else "at some sizes"


def _area_text(trigger: Trigger) -> str:
    """Say that each shape of an area runs, though only one is known to be right."""
    examples = f", such as {_examples_text(trigger)}" if trigger.works else ""
    return (
        f"several shapes have that area{examples}; shapefuzz cannot tell which one was exported, "
        "and the others may give wrong results, so give the exported shape with --dim"
    )


def least_for_windows_text(least: Mapping[str, int]) -> str:
    """Say why the flags leave out small sizes, although they run."""
    short = listed((f"{shortened(dim)} is under {size}" for dim, size in least.items()), "or")
    return f"when {short}, a pool's window is larger than its input, so those sizes are not offered"


def withheld_text(withheld: Withheld) -> str:
    return f"no flags are offered, since {_WITHHELD[withheld]}"


def works_text(trigger: Trigger) -> str | None:
    """Return examples of sizes that work, but only where the rule leaves a reader to work them out.

    The shapes of a fixed area all run, which does not show that they work. They stand in the note instead.
    """
    if trigger.rule is None or not trigger.works or not trigger.works[0] or trigger.fixes_an_area:
        return None
    comparisons = trigger.rule.condition.comparisons
    if all(isinstance(atom, Variable) for comparison in comparisons for atom in comparison.size.atoms):
        return None
    return f"for example at {_examples_text(trigger)}"


def _examples_text(trigger: Trigger) -> str:
    names = " x ".join(map(shortened, trigger.works[0]))
    examples = [" x ".join(map(str, sizes.values())) for sizes in trigger.works]
    return f"{names} = {listed(examples, 'or')}"
