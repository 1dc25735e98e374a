"""The words for the sizes of a finding: where it shows, one example, and the flags that keep clear of it."""

from collections.abc import Collection, Mapping

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, all_of, at_least
from hypothesis_onnx.shapes.periodic import size_set
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.rules import Accept, Rule, joined, limits_of
from shapefuzz.core.tangled import is_rarely_met, is_tangled, safe_step, smallest_square, without_islands
from shapefuzz.core.text import count, listed, shell_word, shortened
from shapefuzz.reports.conditions import failing_text, formula_text, running_text

__all__ = ["accept_flags", "example_text", "formula_text", "limits_text", "sizes_text", "when_text"]

# An example names every dim that is to blame, and others until it has this many.
_MOST_DIMS_SHOWN = 5


def sizes_text(sizes: Mapping[str, int | str]) -> str:
    """The sizes of one input, as in "batch=2, length=65"."""
    return ", ".join(f"{shortened(name)}={size}" for name, size in sizes.items())


def example_text(recipe: Recipe, space: Space, blamed: Collection[str] = ()) -> str:
    """An input in terms of its dims, as in "batch=2, length=65". It is empty if the model has no dynamic dim."""
    point = space.point(recipe)
    names = [*space.dims, *(flag for flag in space.flags if flag in blamed)]
    others = [name for name in names if name not in blamed]
    room = max(0, _MOST_DIMS_SHOWN - (len(names) - len(others)))
    left_out = others[room:]
    shown: dict[str, int | str] = {}
    for name in names:
        if name in space.flags and space.ports[space.flags[name]].type_name == "bool":
            shown[name] = "true" if point[name] else "false"
        elif name not in left_out:
            shown[name] = point[name]
    text = sizes_text(shown)
    return f"{text} and {count(len(left_out), 'other dim')}" if left_out else text


def accept_flags(accept: Accept) -> str:
    flags = [f"--dim {shell_word(f'{label}={sizes}')}" for label, sizes in accept.dims.items()]
    flags += [f"--where {shell_word(formula)}" for formula in accept.where.values()]
    return " ".join(flags)


def when_text(rule: Rule, space: Space) -> str:
    """The words that follow what the model does, such as "when batch is over 1"."""
    shows = ~rule.condition
    if shows == TRUE:
        return "at every size"
    if (usual := without_islands(rule.condition, space)) is not None:
        return f"at nearly all sizes where {failing_text(~usual, space)}"
    tangled = [limit for limit in rule.limits if is_tangled(limit.demand)]
    plain = joined(limit for limit in rule.limits if limit not in tangled)
    if not tangled:
        return _when_broken(_from_least_sizes(plain), space)
    rough = ", and ".join(dict.fromkeys(_at_some_sizes(limit.demand, space) for limit in tangled))
    if plain == TRUE:
        return rough
    return f"{_when_broken(_from_least_sizes(plain), space)}, and also {rough}"


def _from_least_sizes(demand: Condition) -> Condition:
    """Raise each lower end to the first size that meets the demand: `n >= 4 and n % 28 <= 3` starts at 28."""
    for limit in limits_of(demand):
        if limit.dim is None or len(limit.demand.conjuncts) == 1:
            continue
        dim, members = variable(limit.dim), size_set(limit.demand)
        ranges = [part for part in limit.demand.conjuncts if isinstance(part, Within) and part.size == dim]
        if members and any(part.allowed.hull[0] > 1 for part in ranges):
            demand &= at_least(dim, members.ranges[0][0] if members.ranges else members.start)
    return demand


def _when_broken(demand: Condition, space: Space) -> str:
    """Say where a demand is not met, as "when ..." or as "unless ...".

    Where several sets of sizes work, to name them is clearer than to say what lies outside each.
    """
    ways = demand.disjuncts
    sets = [way for way in ways if len(way.conjuncts) > 1]
    if len(sets) > 1 or (sets and len(ways) > 1 and len(demand.variables) == 1):
        return f"unless {running_text(demand, space)}"
    return f"when {failing_text(~demand, space)}"


def _at_some_sizes(demand: Condition, space: Space) -> str:
    """Say roughly where a demand is not met, for one that is too long to put into words."""
    if safe := safe_step(demand, space):
        irregular = {1: f"under {safe.start}", 2: "odd"}.get(safe.step, f"not a multiple of {safe.step}")
        if safe.end is not None:
            irregular = f"over {safe.end}" if safe.start == 1 else f"{irregular} or over {safe.end}"
        share = "nearly all" if safe.end and is_rarely_met(demand, space) else "some or all"
        return f"at {share} sizes where {listed(map(shortened, safe.labels), 'or')} is {irregular}"
    if is_rarely_met(demand, space):
        return f"at nearly all sizes of {_dims_text(demand, space)}"
    return f"at some sizes of {_dims_text(demand, space)}"


def limits_text(limits: Condition, space: Space) -> str:
    """The words that follow "runs when". A formula that nobody could take in is left to the JSON report.

    Simple sizes that are sure to meet it then stand apart at the end, since they are no part of what is demanded.
    """
    tangled = [limit.demand for limit in limits_of(limits) if is_tangled(limit.demand)]
    plain = all_of(limit.demand for limit in limits_of(limits) if limit.demand not in tangled)
    phrases = [running_text(_from_least_sizes(plain), space)] if plain != TRUE else []
    phrases += [f"{_dims_text(demand, space)} meet a long formula, which --report-json gives" for demand in tangled]
    text = ", and ".join(dict.fromkeys(phrases))
    safe_steps = [safe_step(demand, space) for demand in tangled]
    if tangled and all(safe_steps):
        simple = all_of(safe.condition for safe in safe_steps if safe)
        text += f" (it is met, for example, if {running_text(simple, space)})"
    elif len(tangled) == 1 and is_rarely_met(tangled[0], space):
        related = all_of(part for part in limits.conjuncts if part.variables <= tangled[0].variables)
        if (square := smallest_square(related, space)) is not None:
            text += f" (few sizes meet it, but it is met if {running_text(square, space)})"
    return text


def _dims_text(demand: Condition, space: Space) -> str:
    return listed(shortened(name) for name in (*space.dims, *space.flags) if name in demand.variables)
