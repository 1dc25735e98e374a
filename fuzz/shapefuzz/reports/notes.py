"""What a search has to say beside its findings."""

from collections.abc import Mapping, Sequence

from shapefuzz.core.text import first_of, shell_word, shortened
from shapefuzz.reports.rules import sizes_text
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.search.phases import Gap

NOTHING_RAN = "no input ran, so it is untested although its failure is known. Repair the model."
NEVER_FINITE = (
    "no generated input gave finite results, so it is untested. "
    "Give a real input with --sample FILE, or state other sizes with --dim and values with --values."
)
PASSED_ON_SOME_VALUES = "A size is listed as passed if some values passed there. Others may still fail."
PASSED_BESIDE_SOME_SIZES = "A size is listed as passed if it did beside some size of the other dims. Others may fail."
_MOST_DIMS_NAMED = 6
_DEATHS = {"crash": "died", "hang": "stalled", "out_of_memory": "ran out of memory"}


def _case(sizes: Mapping[str, int]) -> str:
    largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_DIMS_NAMED]
    return f"the case with {sizes_text({n: s for n, s in sizes.items() if n in largest})}" if sizes else "a case"


def gap(gap: Gap) -> str:
    what = (
        "should fail by the graph, and was not run"
        if gap.is_predicted_to_fail
        else "is needed for a verdict, and was neither run in full nor proved"
    )
    is_full = gap.limit == "the device"
    way_out = "Free the device's memory, or state smaller sizes with --dim" if is_full else f"Raise {gap.limit}"
    return f"{_case(gap.recipe.sizes)} {what}, so the model is untested. {way_out}."


def nothing_passed(last_guard: str | None, is_late: bool) -> str:
    """`last_guard` is the node by which every size has failed, if the graph proves that."""
    start = "no generated input passed, so the model is untested."
    if last_guard:
        return f"{start} By the graph, every size fails at {last_guard} or before it. Export the model again."
    way_out = "Give a real input with --sample FILE, or state sizes with --dim and values with --values."
    return f"{start} {way_out}" + " The time ran out too, so raise --time." * is_late


def no_check(reasons: Mapping[str, str]) -> str:
    why = "; ".join(f"{kind}: {reason}" for kind, reason in reasons.items())
    return f"none of the checks could be made, so it is untested ({why}). Ask for others with --checks."


def fixed_axes(first_input: str | None, has_dynamic_dims: bool) -> str:
    state = "The batch is fixed at 1." if has_dynamic_dims else "All shapes are fixed, so only values were varied."
    flag = first_input and f"--relax {shell_word(f'{first_input}:0')}"
    return state + (f" To learn what would stop a dynamic batch, add {flag}. `fix` takes that too." if flag else "")


def few_values(inputs: Sequence[str]) -> str:
    named = first_of([repr(shortened(name)) for name in inputs], _MOST_DIMS_NAMED)
    flag = f"--values {shell_word(f'{inputs[0]}=0..99')}"
    return f"The graph does not say what {named} may hold, so little but 0 and 1 was tried. State it, as in {flag}."


def cut_short(flag: str) -> str:
    return f"The search ended with boundary cases still to run. Raise {flag}."


def not_again(kind: str, sizes: Mapping[str, int]) -> str:
    return f"One {kind} in {_case(sizes)} did not show again in fresh processes, so it is no finding."


def accident(outcome: Outcome) -> str:
    return f"A worker {_DEATHS[outcome.status]} once, on a case that did not do that again, so it is no finding."
