"""Rules in plain words, where there are plain words. Anything else is shown as its formula."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import TRUE, Condition, Within, equal
from hypothesis_onnx.shapes.periodic import PeriodicSet, size_set
from hypothesis_onnx.shapes.sizes import variable
from shapefuzz.core.rules import Accept, Limit, Rule, safe_step
from shapefuzz.core.text import shell_word, shortened

_MOST_LISTED = 8
_MOST_EXCEPTIONS = 3
_LONG_LIST = re.compile(r"((?:\d+, ){8})(?:\d+, )+\d+\)")
_MULTIPLE = re.compile(r"(?:\(([^()]+)\)|([^ ()]+(?: \* [^ ()]+)*)) % (\d+) == 0")
_AMONG = re.compile(r"(.+?)(?<! not) in \(([\d, .]+)\)")
_COMPARISON = re.compile(r"(.+?) (<=|>=|==) (.+)")


def formula_text(condition: Condition, space: Space) -> str:
    """For reading, and not for pasting: a long list is cut short."""
    return _LONG_LIST.sub(
        r"\1...)", condition.text({name: shortened(name) for name in (*space.reading_order, *condition.variables)})
    )


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def sizes_text(sizes: Mapping[str, int], conjunction: str = "and") -> str:
    return listed((f"{shortened(n)}{' ' if n.isidentifier() else ' = '}{s}" for n, s in sizes.items()), conjunction)


def accept_flags(accept: Accept) -> str:
    flags = [("--dim", f"{label}={sizes}") for label, sizes in accept.dims.items()]
    flags += [("--where", formula) for formula in accept.where.values()]
    return " ".join(f"{flag} {shell_word(value)}" for flag, value in flags)


def limit_text(rule: Rule, space: Space, reaches_edges: bool) -> str:
    """Stands alone, as in "batch works only at 1"."""
    parts = []
    for names, members, limit in _alike(rule.limits, space):
        words = _alone(names, members, reaches_edges) if members else _jointly(limit.demand, space, reaches_edges)
        parts.append(words + _under(limit.setting, space, " when "))
    return ", and ".join(parts)


def when_text(rule: Rule, space: Space) -> str:
    """Follows a symptom, as in "the process dies when batch is over 1"."""
    groups = _alike(rule.limits, space)
    setting = _under(rule.limits[0].setting, space, ", with ")
    if len(groups) > 1 or (members := groups[0][1]) is None:
        return f"when {_described(~rule.condition if not setting else ~_demands(rule), space)}{setting}"
    names, others = groups[0][0], _members(~groups[0][2].demand, space)
    if others and others.period == 1 and (not others.ranges or others.end is not None):
        if others.start == others.end and not others.ranges:
            return f"at {sizes_text(dict.fromkeys(names, others.start), 'or')}{setting}"
        return f"when {listed(map(shortened, names), 'or')} is {_set_text(others)}{setting}"
    subject = f"{shortened(names[0])} is" if len(names) == 1 else f"{listed(map(shortened, names))} each are"
    return f"unless {subject} {_set_text(members)}{setting}"


def _demands(rule: Rule) -> Condition:
    return Rule(tuple(Limit(limit.demand) for limit in rule.limits), rule.basis).condition


def _members(condition: Condition, space: Space) -> PeriodicSet | None:
    least = space.least.get(min(condition.variables, default=""), 1)
    return size_set(condition, least) if len(condition.variables) == 1 else None


def _alike(limits: Sequence[Limit], space: Space) -> list[tuple[list[str], PeriodicSet | None, Limit]]:
    """Dims that have one and the same limit are named together."""
    groups: dict[object, tuple[list[str], PeriodicSet | None, Limit]] = {}
    for limit in limits:
        members = _members(limit.demand, space) or None
        groups.setdefault((members or limit, limit.setting), ([], members, limit))[0].extend(limit.demand.variables)
    return list(groups.values())


def _alone(names: list[str], members: PeriodicSet, reaches_edges: bool) -> str:
    name = listed(map(shortened, names))
    works, needs, must = ("works", "needs", "must") if len(names) == 1 else ("work", "need", "must each")
    if members.period > 1:
        return f"{name} {must} be {_set_text(members)}"
    if not members.ranges and members.end is None:
        return f"{name} {needs} to be at least {members.start}"
    if not members.ranges and members.start <= 1 < (members.end or 0):
        return f"{name} {works} up to {members.end}" if reaches_edges else f"{name} {must} be at most {members.end}"
    if len(members.ranges) == 1 and members.end is None and members.ranges[0] == (1, members.start - 2):
        return f"{name} {works} at every size but {members.start - 1}"
    return f"{name} {works} only at {_spans_text(members)}"


def _jointly(demand: Condition, space: Space, reaches_edges: bool) -> str:
    if safe := safe_step(demand, space):
        names = listed(map(shortened, safe[0]), "or")
        return (
            f"the model fails at some sizes where {names} is {'odd' if safe[1] == 2 else f'no multiple of {safe[1]}'}"
        )
    if len(demand.disjuncts) > 1 and not _is_equality(demand, space):
        return f"the model fails when {_described(~demand, space)}"
    if pair := _is_equality(demand, space):
        return "{} must equal {}".format(*pair) + ", unless one of them is 1" * (len(demand.disjuncts) > 1)
    if found := _MULTIPLE.fullmatch(formula_text(demand, space)):
        return f"{found[1] or found[2]} must be {'even' if found[3] == '2' else f'a multiple of {found[3]}'}"
    if len(demand.comparisons) == 1 and (found := _AMONG.fullmatch(formula_text(demand, space))):
        return f"{found[1]} must be one of {found[2]}"
    found = _COMPARISON.fullmatch(formula_text(demand, space)) if isinstance(demand, Within) else None
    if not found or not found[3].isdigit() or found[1].isdigit():
        return f"the sizes must satisfy {formula_text(demand, space)}"
    upper = "works up to" if reaches_edges else "must be at most"
    return f"{found[1]} { {'<=': upper, '>=': 'needs to be at least', '==': 'must be exactly'}[found[2]] } {found[3]}"


def _is_equality(demand: Condition, space: Space) -> list[str] | None:
    """The two dims, if it says that they are equal, or that they broadcast."""
    names = [name for name in space.dims if name in demand.variables]
    if len(names) != 2 or len(demand.variables) != 2:
        return None
    same = equal(*map(variable, names))
    ones = {size_set(part) for part in demand.disjuncts if part != same}
    is_equality = same in demand.disjuncts and ones <= {PeriodicSet((), 1, 1, (0,), 1)} and len(demand.disjuncts) != 2
    return list(map(shortened, names)) if is_equality else None


def _described(condition: Condition, space: Space) -> str:
    if len(condition.disjuncts) > 1 and len(condition.variables) > 1:
        return ", or ".join(_described(part, space) for part in condition.disjuncts)
    if len(condition.conjuncts) > 1 and len(condition.variables) > 1:
        return listed(
            formula_text(p, space).join("()") if len(p.disjuncts) > 1 else _described(p, space)
            for p in condition.conjuncts
        )
    if members := _members(condition, space):
        return f"{shortened(min(condition.variables))} is {_set_text(members)}"
    if len(condition.disjuncts) == 1 and (pair := _is_equality(condition, space)):
        return "{} equals {}".format(*pair)
    return formula_text(condition, space)


def _under(setting: Condition, space: Space, word: str) -> str:
    if setting == TRUE:
        return ""
    switches = {flag for flag, name in space.flags.items() if space.ports[name].type_name == "bool"}
    parts = [
        f"{min(part.variables)} is {'true' if part.holds(dict.fromkeys(part.variables, 1)) else 'false'}"
        if len(part.variables) == 1 and part.variables <= switches
        else formula_text(part, space).replace(" == ", " is ").replace(" != ", " is not ")
        for part in setting.conjuncts
    ]
    return word + listed(parts)


def _spans_text(members: PeriodicSet) -> str:
    spans = [
        str(low) if low == high else f"{low}..{high}" for low, high in (*members.ranges, (members.start, members.end))
    ]
    spans[-1] = f"{members.start} or more" if members.end is None else spans[-1]
    return ", ".join(spans if len(spans) <= _MOST_LISTED + 1 else [*spans[:_MOST_LISTED], "...", spans[-1]])


def _set_text(members: PeriodicSet) -> str:
    """Follows "is" or "must be"."""
    if members.period == 1:
        if not members.ranges and members.end is None:
            return f"over {members.start - 1}"
        if not members.ranges and members.end and members.start <= 1 < members.end:
            return f"under {members.end + 1}"
        known = sum(high - low + 1 for low, high in members.ranges)
        if members.end is None and 0 < members.start - 1 - known <= _MOST_EXCEPTIONS:
            return "not " + listed((str(size) for size in range(1, members.start) if size not in members), "or")
        return _spans_text(members)
    period, residues = members.period, members.residues
    below = [-residue % period for residue in residues]
    if period == 2:
        words = "odd" if residues[0] else "even"
    elif residues == (0,):
        words = f"a multiple of {period}"
    elif sorted(below) == list(range(len(below))):
        words = f"a multiple of {period}, or {'up to ' * (len(below) > 2)}{len(below) - 1} less than one"
    elif len(residues) == period - 1 and 0 not in residues:
        words = f"no multiple of {period}"
    elif len(residues) <= _MOST_LISTED:
        words = f"{listed(map(str, residues), 'or')} more than a multiple of {period}"
    else:
        words = f"a size whose remainder by {period} is one of {', '.join(map(str, residues[:_MOST_LISTED]))}, ..."
    is_late = any(size % period in residues for size in range(max(1, members.start - period), members.start))
    words += f", and at least {members.start}" * is_late + f", up to {members.end}" * bool(members.end)
    early = [str(low) if low == high else f"{low}..{high}" for low, high in members.ranges[:_MOST_LISTED]]
    return words + (f", or else {', '.join(early)}" if early else "")
