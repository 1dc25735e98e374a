"""The words for why a model has no verdict, each with the way out."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from hypothesis_onnx.model.signature import Port
from shapefuzz.core.coverage import Gap
from shapefuzz.core.severity import Hindrance, Untested
from shapefuzz.core.text import first_of, shell_word, shortened
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.reports.checks import reason_text
from shapefuzz.reports.notes import case_text

_MOST_INPUTS_NAMED = 3
_PLAIN = {
    Hindrance.INTERNAL_ERROR: (
        "this is a bug in shapefuzz, and no verdict on the model. Please report it: {0!r} at {1}."
    ),
    Hindrance.STOPPED_EARLY: "it was stopped before any case passed, so it is untested.",
    Hindrance.NO_CASE_FITS: (
        "no case passed within the limits, so it is untested. "
        "Raise --time, --timeout or --memory, or add --sample FILE."
    ),
    Hindrance.NOTHING_RAN: "no input ran, so it is untested although its failure is known. Repair the model.",
    Hindrance.NEVER_FINITE: (
        "no generated input gave finite results, so it is untested. "
        "Give a real input with --sample FILE, or state other sizes with --dim and values with --values."
    ),
}


def untested_text(model: str, untested: Untested) -> str:
    """Say why a model has no verdict, and what to do about it."""
    facts: Any = untested.facts
    match untested.hindrance:
        case Hindrance.CANNOT_TEST:  # the error names its own place
            return str(facts[0])
        case Hindrance.NOT_REACHED:
            return f"{model} was not reached."
        case Hindrance.NOTHING_PASSED:
            return f"{model}: {_nothing_passed(*facts)}"
        case Hindrance.NOTHING_COMPARED:
            return f"{model}: {_nothing_compared(*facts)}"
        case Hindrance.NO_CHECK:
            return f"{model}: {_no_check(*facts)}"
        case Hindrance.GAP:
            return f"{model}: {_gap(*facts)}"
    return f"{model}: {_PLAIN[untested.hindrance].format(*facts)}"


def _nothing_passed(is_late: bool, guessed: list[str], short_list: Port | None) -> str:
    names = first_of([repr(shortened(name)) for name in guessed], _MOST_INPUTS_NAMED)
    guess = f"The values of {names} were only guessed. " if guessed else ""
    words = (
        f"no generated input passed, so the model is untested. {guess}"
        "Give a real input with --sample FILE (such as an .npz), or state sizes with --dim and values with --values."
    )
    if short_list:
        example = shell_word(f"{short_list.name}=[{','.join(ascii_uppercase[: short_list.fixed_count])}]")
        words += f" To give each number of {shortened(short_list.name)!r}, write --values {example}."
    return f"{words} The time ran out too, so raise --time." if is_late else words


def _nothing_compared(title: str, verdict: NotChecked | None, refused: Mapping[str, str] | None) -> str:
    """Say why no case could be compared with the reference.

    `refused` has the type and the shape of each input of a feed on which the reference raised.
    """
    if verdict is None:
        why = "no input that both take was run"
    elif refused is None:
        why = reason_text(verdict)
    else:
        given = ", ".join(f"{name}={kind}" for name, kind in refused.items()) or "the inputs"
        why = f"given {given}, it failed: {verdict.facts[0].rstrip('.')}"
    way_out = "Correct the reference, or give an input that both take with --sample FILE."
    return f"it is untested, since no case could be compared with {title}: {why}. {way_out}"


def _no_check(verdicts: Mapping[str, NotChecked]) -> str:
    why = "; ".join(f"{kind}: {reason_text(verdict)}" for kind, verdict in verdicts.items())
    return f"none of the checks could be made, so it is untested ({why}). Ask for others with --checks."


def _gap(gap: Gap) -> str:
    """Name a case that the verdict needs and that was not run, and the limit to raise."""
    if gap.is_predicted_to_fail:
        what = "should fail by the graph, and was not run"
    else:
        what = "is needed for a verdict, and was neither run in full nor proved"
    is_full = gap.limit == "the device"
    way_out = "Free the device's memory, or state smaller sizes with --dim" if is_full else f"Raise {gap.limit}"
    return f"{case_text(gap.recipe.sizes)} {what}, so the model is untested. {way_out}."
