"""Reads the words for a condition as a person would, so that tests can hold them against the formula."""

import operator
import re

_COMPARISONS = {
    "over ": operator.gt,
    "under ": operator.lt,
    "greater than ": operator.gt,
    "less than ": operator.lt,
    "at least ": operator.ge,
    "at most ": operator.le,
    "equal to ": operator.eq,
    "a multiple of ": lambda size, divisor: size % divisor == 0,
}
_PLAIN = {
    "even": lambda size: size % 2 == 0,
    "odd": lambda size: size % 2 == 1,
    "true": lambda size: size == 1,
    "false": lambda size: size == 0,
}
_VERB = " is | are each "


def words_hold(words, point):
    """Whether words such as "height or width is odd" are true at these sizes."""
    if len(_split(words, _VERB)) == 1:
        assert words[0] + words[-1] == "()", words
        alternatives = _split(words, ", or ")
        parts = _split(words, ", and ")
        if len(alternatives) == len(parts) == 1:
            return words_hold(words[1:-1], point)
    is_pair = len(_split(words, _VERB)) == 3
    for separator, join in ((", or ", any), (", and ", all)):
        if len(parts := _split(words, separator)) > 1:
            return join(words_hold(part, point) for part in parts)
    if is_pair:
        [(separator, join)] = [each for each in ((" or ", any), (" and ", all)) if len(_split(words, each[0])) > 1]
        return join(words_hold(part, point) for part in _split(words, separator))
    subjects, predicate = _split(words, _VERB)
    join = all if " are each " in words else any
    return join(_is(eval(subject, {}, point), predicate, point) for subject in _split(subjects, ", | and | or "))


def _is(size, predicate, point):
    assert not (" or " in predicate and " and " in predicate), predicate
    if len(parts := _split(predicate, " and ")) > 1:
        return all(_is(size, part, point) for part in parts)
    if len(parts := _split(predicate, " or ")) > 1:
        return any(_is(size, part, point) for part in parts)
    if predicate.startswith("neither "):
        return not any(_is(size, part, point) for part in predicate.removeprefix("neither ").split(" nor "))
    if predicate.startswith("not "):
        return not _is(size, predicate.removeprefix("not "), point)
    if len(parts := _split(predicate.removeprefix("one of "), ", ")) > 1:
        return any(_is(size, part, point) for part in parts)
    if predicate in _PLAIN:
        return _PLAIN[predicate](size)
    for start, compare in _COMPARISONS.items():
        if predicate.startswith(start):
            return compare(size, eval(predicate.removeprefix(start), {}, point))
    low, _, high = predicate.partition(" to ")
    return int(low) <= size <= int(high or low)


def _split(text, separator):
    """Split at each match that stands in no brackets."""
    parts, start = [], 0
    for match in re.finditer(separator, text):
        before = text[: match.start()]
        if before.count("(") == before.count(")"):
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]
