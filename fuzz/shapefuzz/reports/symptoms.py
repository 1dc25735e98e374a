"""The words for each kind of fault, and for each of its symptoms. They are filled from the symptom's fields."""

from collections.abc import Mapping
from typing import NamedTuple

from shapefuzz.core.symptoms import OtherSide, SecondOpinion, Symptom
from shapefuzz.reports.filling import Filler, there


class Wording(NamedTuple):
    # What holds when the check passes. It follows "that" or "whether".
    claim: str
    # What the model does wrong, for the headline.
    headline: str
    # What part the node has in it, as in "{node} fails". If this is empty, no node is named.
    node: str
    # What was seen, by the name of the symptom's class.
    symptoms: Mapping[str, str]
    # Whose bug it looks like.
    culprit: str = "the model's: its signature promises more than its graph can do"


# No node is called the first to differ. An earlier one may differ more faintly, on another way to the output, or in
# a value that could not be compared.
_TRACED = "the difference was traced back to {node}"
_RAISED = {"Raised": "{message}"}
_PADDING = "output {output!r} changes by {gap:.2g} when an input of length {kept} gets masked padding of length {extra}"
_MARKED = " (marked in {params.along.marker!r})"
WORDINGS = {
    "load_error": Wording(
        "the model loads",
        "the model does not load",
        "{node} is refused",
        _RAISED,
        "the exporter's: the graph is wrong in itself",
    ),
    "error": Wording("no error is raised", "the model fails", "{node} fails", _RAISED),
    "crash": Wording(
        "nothing crashes",
        "the process dies",
        "{node} crashes",
        _RAISED,
        "the runtime's: whatever the input, it should raise an error and leave the process alive",
    ),
    "hang": Wording(
        "nothing hangs",
        "the model hangs",
        "{node} does not return",
        _RAISED,
        "the model's if a Loop's condition never turns false, and otherwise the runtime's",
    ),
    "out_of_memory": Wording("memory suffices", "memory runs out", "{node} exhausts the memory", _RAISED),
    "output_shape": Wording(
        "outputs have their declared shapes",
        "output {output!r} does not have its declared shape",
        "",  # the node that gives the output is often a last layer, which only passes a wrong length on
        {"Misdeclared": "output {output!r} is declared {declared} and comes back as {shape}"},
    ),
    "nonfinite": Wording(
        "results are finite",
        "output {output!r} holds NaN or infinity",
        "such values were traced back to {node}",
        {"NaN": "output {output!r} holds NaN", "Infinity": "output {output!r} holds infinity"},
    ),
    "empty_output": Wording(
        "no result is empty",
        "output {output!r} is empty",
        "{node} gives an empty result",
        {"Empty": "output {output!r} comes back as {shape}"},
        "nobody's if there was nothing to find, and otherwise the model's",
    ),
    "nondeterministic": Wording(
        "a second run gives the same",
        "one input gives different results",
        _TRACED,
        {"Unsteady": "output {output!r} changes when the same input is run again"},
        "the model's if a random operator was left in, and otherwise the runtime's: "
        "it may read memory that nothing wrote",
    ),
    "batch_mixing": Wording(
        "samples in a batch are independent",
        "samples in a batch affect each other",
        "the difference shows at {node}",  # an earlier node may have moved the rows, so this need not be the source
        {
            "Mixed": "row {row} of output {output!r} changes by {gap:.2g} when only the other samples change",
            "Misplaced": "in output {output!r}, copies of one sample differ by {gap:.2g}, first in row {place}",
            "Paired": "output {output!r} comes back as {shape}, "
            "and its row {row} changes by {gap:.2g} when only the other samples change",
        },
    ),
    "ignored_input": Wording(
        "the whole input is read",
        "the model leaves out the end of {input!r}",
        "{node} stops short of the end",
        {
            "EndIgnored": "output {output!r} stays exactly the same when the last {changed} of the {length} entries "
            "along axis {axis} of {input!r} get other values"
        },
        "the model's: a length that should follow the input is a constant in the graph",
    ),
    "padding_sensitive": Wording(
        "masked padding is ignored",
        "masked padding changes the result",
        _TRACED,
        {
            "Padded": _PADDING + " behind it" + _MARKED,
            "PaddedInFront": _PADDING + " in front of it" + _MARKED,
            "PaddedBesideARow": _PADDING + " behind it" + _MARKED + ", beside a longer row",
            "MaskIgnored": _PADDING + " in front of it, and {params.along.marker!r} makes no difference at all",
            "HiddenIdsChanged": "output {output!r} changes by {gap:.2g} when the {extra} masked ids change" + _MARKED,
        },
        "the model's: a part of it takes no notice of the mask or the length",
    ),
    "step_mismatch": Wording(
        "an input in pieces gives what one call gives",
        "feeding the input in pieces changes the result",
        _TRACED,
        {
            "Drifted": "output {output!r} changes by {gap:.2g} when the input comes in pieces of {pieces}, not whole",
            "StepDiffers": "output {port!r} of {file} is off by {gap:.2g} at token {token}, "
            "against {first_file} on the whole prefix{is_padded:?, in a padded batch}",
        },
        "the model's: tracing froze or lost something that the cache or the state needs",
    ),
    "optimizer_mismatch": Wording(
        "optimisation changes nothing",
        "optimisation changes the result",
        _TRACED,
        {
            "RaisesUnoptimised": "it returns a result, but fails with optimisation off: {message}",
            "OtherValues": "output {output!r} changes by {gap:.2g} when optimisation is turned off",
            "OtherShape": "output {output!r} is {shape}, but {unoptimised} with optimisation off",
        },
        "the runtime's: optimisation should not change a result",
    ),
    "interface": Wording(
        "the interfaces match",
        "the compared target has another interface",
        "",
        {
            "Missing": "{side} {port!r} is missing there",
            "OtherShape": "{side} {port!r} is {declared}, and there it is {other.shape}",
            "Permuted": "{side} {port!r} was channels-last already, and is permuted from {declared} to {other.shape}",
            "Renamed": "{side} {port!r} is called {other.name!r} there",
            "Unnamed": "{side} {port!r} has no name there",
            "OtherType": "{side} {port!r} is {dtype}, and there it is {other.dtype}",
            "Fixed": "{side} {port!r} is {declared}, and there it is fixed to {other.shape}",
        },
        "the converter's",
    ),
    "target_mismatch": Wording(
        "a reference agrees",
        "the two targets disagree",
        _TRACED,
        {
            "FailsThere": "it returns a result, but fails {other}: {message}",
            "OtherShape": "output {output!r} is {ours}, but {theirs} {other}",
            "NotFiniteThere": "output {output!r} holds NaN or infinity {other}",
            "NotFiniteHere": "output {output!r} holds NaN or infinity where it is finite {other}",
            "OtherValues": "output {output!r} is off by {gap:.2g} from its value {other}",
        },
        "that of the exporter or converter, or of one of the runtimes",
    ),
}
# The symptoms that their kind's headline would describe badly.
_OWN_HEADLINES = {
    "Misplaced": "a sample's result depends on its place in the batch",
    "Paired": "output {output!r} has the batch on two axes, and pairs each sample with every other",
    "StepDiffers": "decoding with the cache changes the result",
    "RaisesUnoptimised": "optimisation hides an error",
}


def _fill(template: str, symptom: Symptom) -> str:
    return Filler().format(template, **vars(symptom))


def _is_against_an_authority(symptom: Symptom) -> bool:
    other = getattr(symptom, "other", None)
    return isinstance(other, OtherSide) and other.is_authority


def message(symptom: Symptom) -> str:
    """What was seen."""
    return _fill(WORDINGS[symptom.kind].symptoms[type(symptom).__name__], symptom)


def what_the_model_does(symptom: Symptom) -> str:
    if _is_against_an_authority(symptom):
        return "the model and its reference disagree"
    return _fill(_OWN_HEADLINES.get(type(symptom).__name__, WORDINGS[symptom.kind].headline), symptom)


def what_the_node_does(symptom: Symptom, node: str) -> str:
    if _is_against_an_authority(symptom):  # it shows only some of its values, so the node is as near as those allow
        return f"{node} is where the two stop matching"
    return WORDINGS[symptom.kind].node.format(node=node)


def opinion_text(opinion: SecondOpinion) -> str:
    """Say whether the other side fails on the same input, or gives a result."""
    if opinion.message is not None:
        return f"the same input fails {there(opinion.other)} too"
    ending = ", so the fault came with the export" if opinion.other.is_authority else ""
    return f"the same input gives a result {there(opinion.other)}{ending}"
