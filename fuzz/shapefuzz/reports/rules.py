"""The words for the sizes of a finding: where it shows, one example, and the flags that keep clear of it."""

from collections.abc import Mapping

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE
from shapefuzz.core.rules import Accept, Rule, safe_step
from shapefuzz.core.text import listed, shell_word, shortened
from shapefuzz.reports.conditions import failing_text, formula_text

__all__ = ["accept_flags", "formula_text", "sizes_text", "when_text"]


def sizes_text(sizes: Mapping[str, int | str]) -> str:
    """The sizes of one input, as in "batch=2, length=65"."""
    return ", ".join(f"{shortened(name)}={size}" for name, size in sizes.items())


def accept_flags(accept: Accept) -> str:
    flags = [f"--dim {shell_word(f'{label}={sizes}')}" for label, sizes in accept.dims.items()]
    flags += [f"--where {shell_word(formula)}" for formula in accept.where.values()]
    return " ".join(flags)


def when_text(rule: Rule, space: Space) -> str:
    """The words that follow what the model does, such as "when batch is over 1"."""
    shows = ~rule.condition
    if shows == TRUE:
        return "at every size"
    if safe := safe_step(rule.condition, space):
        names = listed(map(shortened, safe.labels), "or")
        irregular = "odd" if safe.step == 2 else f"not a multiple of {safe.step}"
        return f"at some sizes where {names} is {irregular}"
    return f"when {failing_text(shows, space)}"
