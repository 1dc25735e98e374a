"""Puts a condition on sizes into words, as in "height or width is not a multiple of 4".

Each comparison of the formula becomes one clause, so the words hold exactly where the formula does. The one exception
is a long list of numbers, whose middle is left out.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.conditions import Condition, Junction, Within
from hypothesis_onnx.shapes.facts import Facts, least_values, lower_limits
from hypothesis_onnx.shapes.intervals import INFINITY, Bounds, Intervals
from hypothesis_onnx.shapes.printing import sides_of, subject_of
from hypothesis_onnx.shapes.sizes import Division, Expr, Size, Variable
from shapefuzz.core.text import listed, shortened

_MOST_LISTED = 8
# If a fault spares no more sizes than this, they are named, and not the spans around them.
_MOST_SPARED = 4
# The words for `left - right` in each of these sets.
_RELATIONS = {
    Intervals.between(0, 0): "equal to",
    ~Intervals.between(0, 0): "not equal to",
    Intervals.between(1, INFINITY): "greater than",
    Intervals.between(0, INFINITY): "at least",
    Intervals.between(-INFINITY, -1): "less than",
    Intervals.between(-INFINITY, 0): "at most",
}


def failing_text(condition: Condition, space: Space) -> str:
    """The words for where a fault shows. They name the last size that is clear of it, as in "length is over 64"."""
    return _Writer(condition, space, names_members=False).write(condition)


def running_text(condition: Condition, space: Space) -> str:
    """The words for where a model runs. They name the last size that is inside, as in "length is at most 64"."""
    return _Writer(condition, space, names_members=True).write(condition)


def formula_text(condition: Condition, space: Space) -> str:
    """The formula itself, under the dims' own names. It is for reading, and not for pasting."""
    return condition.text(_names(condition, space))


def _names(condition: Condition, space: Space) -> dict[str, str]:
    return {name: shortened(name) for name in (*space.reading_order, *sorted(condition.variables))}


class _Predicate(NamedTuple):
    """What follows "is"."""

    text: str
    # "and" or "or", if it has several parts.
    joined_by: str | None = None
    # It starts with "not". Such a part goes last, so that its "not" cannot seem to cover the others.
    is_negative: bool = False


class _Clause(NamedTuple):
    subject: str
    predicate: _Predicate


class _Writer:
    """Words the parts of one condition. With `names_members`, a limit is "at least 65", and otherwise "over 64"."""

    def __init__(self, whole: Condition, space: Space, names_members: bool) -> None:
        self._names = _names(whole, space)
        self._names_members = names_members
        self._switches = {flag for flag, name in space.flags.items() if space.ports[name].type_name == "bool"}
        least = space.least_with_flags
        self._facts = Facts().given(lower_limits(least_values(whole.variables, least)))

    def write(self, condition: Condition) -> str:
        """Return the words for a condition.

        The condition must have a comparison in it, so it is neither TRUE nor FALSE.
        """
        if clause := self._clause(condition):
            return f"{clause.subject} is {clause.predicate.text}"
        assert isinstance(condition, Junction)
        clauses, nested = [], []
        for part in condition.parts:
            if clause := self._clause(part):
                clauses.append(clause)
            else:
                nested.append(f"({self.write(part)})")
        return _sentence(_joined_by_subject(clauses, condition.word), nested, condition.word)

    def _clause(self, condition: Condition) -> _Clause | None:
        """Return the condition as one clause, if all of it is about one subject."""
        if isinstance(condition, Within):
            return self._comparison(condition)
        assert isinstance(condition, Junction)
        clauses = []
        for part in condition.parts:
            clause = self._clause(part)
            if clause is None:
                return None
            clauses.append(clause)
        joined = _joined_by_subject(clauses, condition.word)
        return joined[0] if len(joined) == 1 else None

    def _comparison(self, comparison: Within) -> _Clause:
        """Return one comparison as a clause, in the first form that suits it.

        The forms are "flag is true", "length is even", "a is greater than b" and "length is 2 to 8".
        """
        sign, subject, offset = subject_of(comparison.size)
        allowed = comparison.allowed.solved(sign, offset)
        possible = Intervals.between(*self._facts.bounds(comparison.size)).solved(sign, offset)
        atom = subject.atom
        is_switch = isinstance(atom, Variable) and atom.name in self._switches
        if is_switch and allowed.contains(0) != allowed.contains(1):
            return _Clause(self._text(subject), _Predicate("true" if allowed.contains(1) else "false"))
        if isinstance(atom, Division) and atom.sign == "%":
            predicate = self._divisibility(atom.divisor, allowed & possible, ~allowed & possible)
            if predicate:
                return _Clause(self._text(atom.numerator), predicate)
            excluded = (~allowed & possible).only
            if excluded is not None and (allowed & possible).count > 1:
                return _Clause(self._text(subject), _Predicate(f"not {excluded}", is_negative=True))
        if relation := self._relation(subject, allowed):
            return relation
        # An end that no ordinary size gets past goes without saying. A comparison that those sizes decide keeps it.
        if allowed & possible and ~allowed & possible:
            return _Clause(self._text(subject), self._among(allowed & possible, ~allowed & possible))
        return _Clause(self._text(subject), self._among(allowed, ~allowed))

    def _text(self, size: Size) -> str:
        if isinstance(size, Expr) and isinstance(size.atom, Variable):
            return self._names[size.atom.name]
        return sizes.text(size, self._names)

    def _divisibility(self, divisor: Size, inside: Intervals, outside: Intervals) -> _Predicate | None:
        """Return words for a test of a remainder, if it only asks whether that is 0."""
        if inside.only == 0:
            return _Predicate("even" if divisor == 2 else f"a multiple of {self._text(divisor)}")
        if outside.only != 0:
            return None
        if divisor == 2:
            return _Predicate("odd")
        return _Predicate(f"not a multiple of {self._text(divisor)}", is_negative=True)

    def _relation(self, subject: Expr, allowed: Intervals) -> _Clause | None:
        """If the subject is a difference, put a size on each side: a - b >= 1 is "a is greater than b"."""
        left, right = sides_of(subject)
        if right == 0:
            return None
        ends = sorted(allowed.ends) or [0]
        for shift in (0, ends[0], ends[0] + 1):
            if words := _RELATIONS.get(allowed.solved(1, shift)):
                is_negative = len(allowed.spans) > 1
                predicate = _Predicate(f"{words} {self._text(right + shift)}", is_negative=is_negative)
                return _Clause(self._text(left), predicate)
        return None

    def _among(self, inside: Intervals, outside: Intervals) -> _Predicate:
        """Describe the numbers `inside`, as against the other possible ones.

        That is a list ("one of 1, 3, 5"), spans ("2 to 8 or 16 to 32"), or one span and its holes ("2 to 8 and not 5").
        """
        whole = (inside | outside).hull
        if inside.count == len(inside.spans) > 2:
            return _Predicate(f"one of {_numbers(inside.members())}")
        holes = outside & Intervals.between(*inside.hull)
        low, high = inside.hull
        if inside.count == 2 and low != whole[0] and high != whole[1]:
            return _Predicate(f"{low} or {high}", "or")
        if not holes or holes.count > len(holes.spans):
            spans = _without_middle([self._span(span, whole) for span in inside.spans])
            is_set_apart = len(spans) > 2 and " to " in spans[1]
            if spans[0].startswith(("under", "at most")) and not is_set_apart:  # "under 3 or 5" reads as "under 5"
                place = len(spans) - 1 if spans[-1].startswith(("over", "at least")) else len(spans)
                spans = [*spans[1:place], spans[0], *spans[place:]]
            return _Predicate(listed(spans, "or"), "or" if holes else None)
        but = f"not {holes.only}" if holes.count == 1 else f"not one of {_numbers(holes.members())}"
        if inside.hull == whole:
            return _Predicate(but, is_negative=True)
        if not self._names_members and outside.count <= _MOST_SPARED:
            spared = list(outside.members())
            text = f"neither {spared[0]} nor {spared[1]}" if len(spared) == 2 else f"not one of {_numbers(spared)}"
            return _Predicate(text, is_negative=True)
        return _Predicate(f"{self._span(inside.hull, whole)} and {but}", "and", is_negative=True)

    def _span(self, span: Bounds, whole: Bounds) -> str:
        """Describe one span of numbers. An end that it shares with the whole range is left unsaid."""
        low, high = span
        if low == high:
            return str(low)
        if high == whole[1]:
            return f"at least {low}" if self._names_members else f"over {low - 1}"
        if low == whole[0]:
            return f"at most {high}" if self._names_members else f"under {high + 1}"
        return f"{low} to {high}"


def _numbers(numbers: Iterable[int]) -> str:
    return ", ".join(_without_middle([str(number) for number in numbers]))


def _without_middle(items: list[str]) -> list[str]:
    if len(items) <= _MOST_LISTED:
        return items
    return [*items[: _MOST_LISTED - 2], "...", items[-1]]


def _joined_by_subject(clauses: Sequence[_Clause], word: str) -> list[_Clause]:
    """Say a subject once, as in "length is even and at least 4". One predicate never mixes "and" with "or"."""
    by_subject: dict[str, list[_Predicate]] = {}
    for clause in clauses:
        by_subject.setdefault(clause.subject, []).append(clause.predicate)
    joined = []
    for subject, predicates in by_subject.items():
        if len(predicates) > 1 and all(predicate.joined_by in (None, word) for predicate in predicates):
            # Bare numbers go first, since "a multiple of 4 or 5" would read as two divisors.
            predicates.sort(key=lambda predicate: (predicate.is_negative, not predicate.text[0].isdigit()))
            text = f" {word} ".join(predicate.text for predicate in predicates)
            joined.append(_Clause(subject, _Predicate(text, word, predicates[-1].is_negative)))
        else:
            joined += [_Clause(subject, predicate) for predicate in predicates]
    return joined


def _sentence(clauses: Sequence[_Clause], nested: Sequence[str], word: str) -> str:
    """Join clauses, and say a predicate once, as in "height and width are each even".

    Only subjects with as many words share one, since "time or batch * time is 24" is easy to misread.
    """
    alike: dict[tuple[_Predicate, int], list[str]] = {}
    for clause in clauses:
        alike.setdefault((clause.predicate, len(clause.subject.split())), []).append(clause.subject)
    parts = []
    for (predicate, _words), subjects in alike.items():
        verb = "are each" if word == "and" and len(subjects) > 1 else "is"
        parts.append(f"{listed(subjects, word)} {verb} {predicate.text}")
    is_simple_pair = len(clauses) == 2 and not nested and not any(clause.predicate.joined_by for clause in clauses)
    separator = f" {word} " if is_simple_pair else f", {word} "
    return separator.join([*parts, *nested])
