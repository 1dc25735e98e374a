"""What a search has to say beside its findings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hypothesis_onnx.ops import CHECKED_RELEASE
from shapefuzz.core.text import first_of, shell_word, shortened
from shapefuzz.reports.rules import sizes_text

PASSED_ON_SOME_VALUES = "A size is listed as passed if some values passed there. Others may still fail."
PASSED_BESIDE_SOME_SIZES = "A size is listed as passed if it did beside some size of the other dims. Others may fail."
FAILS_AT_EVERY_SIZE = "No input passed, and the graph shows that every size must fail."
SAMPLE_FAILS = "Your sample fails, and no other input passed."
NOTHING_TO_MINIMISE = "That input passes every check, so there is nothing to minimise."
_MOST_DIMS_NAMED = 6
_DEATHS = {"crash": "died", "hang": "stalled", "out_of_memory": "ran out of memory"}


def case_text(sizes: Mapping[str, int]) -> str:
    """Names a case by its largest dims."""
    largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_DIMS_NAMED]
    shown = {name: size for name, size in sizes.items() if name in largest}
    return f"the case with {sizes_text(shown)}" if shown else "a case"


def fixed_axes(first_input: str | None, has_dynamic_dims: bool) -> str:
    state = "The batch is fixed at 1." if has_dynamic_dims else "All shapes are fixed, so only values were varied."
    if first_input is None:
        return state
    flag = f"--relax {shell_word(f'{first_input}:0')}"
    return f"{state} To learn what would stop a dynamic batch, add {flag}. `fix` takes that too."


def few_values(inputs: Sequence[str]) -> str:
    named = first_of([repr(shortened(name)) for name in inputs], _MOST_DIMS_NAMED)
    flag = f"--values {shell_word(f'{inputs[0]}=0..99')}"
    return f"The graph does not say what {named} may hold, so little but 0 and 1 was tried. State it, as in {flag}."


def cut_short(flag: str) -> str:
    return f"The search ended with boundary cases still to run. Raise {flag}."


def not_again(kind: str, sizes: Mapping[str, int]) -> str:
    return f"One {kind} in {case_text(sizes)} did not show again in fresh processes, so it is no finding."


def accident(status: str) -> str:
    return f"A worker {_DEATHS[status]} once, on a case that did not do that again, so it is no finding."


def sample_outside(why: str) -> str:
    return f"A sample was run only at other sizes, since {why}."


def cannot_save(folder: Path, error: OSError) -> str:
    return f"Cases cannot be saved in {folder}: {error.strerror}. Use --crashes DIR."


def own_input(sizes: Mapping[str, int]) -> str:
    listed = ", ".join(f"{name} {size}" for name, size in sizes.items())
    return f"Your input has {listed}. A finding shows the smallest input that fails in the same way."


def stale_known(finding: str, has_stated_ranges: bool) -> str:
    within = " within the stated ranges" if has_stated_ranges else ""
    return f"The known finding {finding} no longer occurs{within}. If it is fixed, take it off the list."


def other_release(version: str) -> str:
    return (
        f"The proof follows the kernels of ONNX Runtime {CHECKED_RELEASE}, and this is {version}. "
        "At sizes that were not run, it may behave otherwise."
    )


def unread_formulas(dims: Sequence[str]) -> str:
    named = first_of([repr(shortened(name)) for name in dims], _MOST_DIMS_NAMED)
    return f"The declared size {named} of an output is no formula that can be read exactly, so it was not checked."


def cluster_lost(seconds: float, why: str) -> str:
    return f"The cluster was lost after {seconds:.0f} s ({why}), so the run went on on this machine."
