"""What a search has to say beside its findings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hypothesis_onnx.ops import CHECKED_RELEASE
from shapefuzz.core.text import count, first_of, listed, shell_word, shortened
from shapefuzz.reports.rules import sizes_text

PASSED_ON_SOME_VALUES = "A failure above depends on the values, so it can also show at sizes where none was seen."
PASSED_WITHOUT_A_RULE = "No exact rule is known for a failure above, so it can also show at sizes where none was seen."
PASSED_BUT_FOR_A_SHAPE = "The table leaves out the wrong declared shape above, since no size cures that."
ABOUT_THE_TABLE = (PASSED_ON_SOME_VALUES, PASSED_WITHOUT_A_RULE, PASSED_BUT_FOR_A_SHAPE)
UNTESTED_FOR_A_GUESS = "Sizes that raised only beside guessed values are untested, and are not in the table."
LATER_NODES_MAY_MIX = "A node that mixes samples can hide later ones that do. Run again once it is repaired."
EMPTY_INPUTS = "empty inputs, which `run` tries"
FAILS_AT_EVERY_SIZE = "No input passed, and the graph shows that every size must fail."
RUNS_ONLY_UNOPTIMISED = "No input passed, but the one above runs with optimisation off."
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
    return f"The graph does not say what {named} may hold, so mostly 0 and 1 were tried. State it, as in {flag}."


def end_of_range(label: str, size: int, is_stated: bool) -> str:
    """For the list of what was not run."""
    return f"{'your' if is_stated else 'the declared'} {sizes_text({label: size})}"


def named_check(kind: str) -> str:
    """For the list of what was not run."""
    return f"the check {kind}"


def cut_short(flag: str) -> str:
    return f"The search ended with some of its planned sizes still to run. Raise {flag}."


def not_again(kind: str, sizes: Mapping[str, int]) -> str:
    return f"One {kind} in {case_text(sizes)} did not show again in fresh processes, so it is not counted."


def accident(status: str) -> str:
    return f"A worker process {_DEATHS[status]} once. The same input did not do that again, so it is not counted."


def sample_outside(why: str) -> str:
    return f"A sample was run only at other sizes, since {why}."


def cannot_save(folder: Path, error: OSError) -> str:
    return f"Cases cannot be saved in {folder}: {error.strerror}. Use --crashes DIR."


def own_input(sizes: Mapping[str, int]) -> str:
    return f"Your input has {sizes_text(sizes)}. A finding shows the smallest input that fails in the same way."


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


def fuzzed(engine: str, branches_reached: int, branches: int) -> str:
    name = "the built-in engine" if engine == "builtin" else engine
    reach = f", which reached {branches_reached} of the graph's {branches} branches" if branches else ""
    return f"Fuzzed with {name}{reach}."


def corpus_kept(folder: str, inputs: int, resumed: int) -> str:
    start = f" This run started from {resumed:,}." if resumed else ""
    return f"{folder} keeps {count(inputs, 'input')} for the next run to go on from.{start}"


def unguided(problem: str) -> str:
    return f"Fuzzing could not watch the inside of the graph, since the copy made for that does not load: {problem}"


def never_reached(named: Sequence[tuple[str, str]], more: int) -> str:
    """Each branch is given by its side, such as "then_branch", and its node."""
    text = ", ".join(f"{side} of {node}" for side, node in named)
    if more:
        text += f" and {more} more, which --report-json lists"
    return f"Never reached: {text}."


def lost_rounds(number: int) -> str:
    return f"A fuzzing process was lost {count(number, 'time')}, and the others went on."


def cluster_lost(seconds: float, why: str) -> str:
    return f"The cluster was lost after {seconds:.0f} s ({why}), so the run went on on this machine."


def also_when_empty(dims: list[str]) -> str:
    return f"The model can also fail when {listed(map(shortened, dims), 'or')} is 0, at the node of a failure above."


def traced_pools(pools: list[str]) -> str:
    return (
        f"{listed(pools)} cut one picture into fixed windows of different sizes, as traced adaptive pools do. "
        "If so, only the exported size gives the source's numbers, though others run. Check with --compare."
    )


def several_shapes(dims: Sequence[str]) -> str:
    return (
        f"Several shapes of {listed(map(shortened, dims))} fit one fixed size, and all but the exported one may give "
        "wrong numbers. Give that one with --dim, or check the others with --compare."
    )


def traced_padding(convolution: str) -> str:
    return (
        f'The input of {convolution} gets more padding at its end than at its start, as traced "same" padding does. '
        "If the source works that out for each size, some sizes give other numbers here. Check with --compare."
    )


def traced_resize(resize: str) -> str:
    return (
        f"{resize} gives an output the same size whatever the input's. If the source resizes to the input's size, "
        "tracing has frozen that, and only the exported size gives its result. Check with --compare."
    )


def passed_though_regrouped(sizes: Mapping[str, int]) -> str:
    return (
        f"No failure was seen at {sizes_text(sizes)}, but a Reshape seems to merge or split samples there, "
        "so the result may be wrong. Run --compare to tell."
    )
