"""Reads the formulas that users type. The syntax is Python's, but nothing is ever run."""

import difflib
import operator
import re
from collections.abc import Callable, Mapping
from typing import NoReturn, TypeAlias

from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, at_most, equal
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, maximum, minimum

Parsed: TypeAlias = "Size | Condition"

LONGEST_FORMULA = 10_000
# Well inside Python's limit on recursion.
DEEPEST_NESTING = 40
LONGEST_NUMBER = 18

_COMPARISONS: dict[str, Callable[[Size, Size], Condition]] = {
    "==": equal,
    "!=": lambda left, right: ~equal(left, right),
    "<=": at_most,
    ">=": at_least,
    "<": lambda left, right: ~at_least(left, right),
    ">": lambda left, right: ~at_most(left, right),
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_WORDS = {"and", "or", "not", "in", "min", "max", "True", "False"}
_MEANT = {
    "=": "==",
    "===": "==",
    "=<": "<=",
    "=>": ">=",
    "<>": "!=",
    "/": "//",
    "!": "not",
    "[": "(",
    "{": "(",
    "&&": "and",
    "&": "and",
    ";": "and",
    "||": "or",
    "|": "or",
    "AND": "and",
    "OR": "or",
    "NOT": "not",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "\N{MULTIPLICATION SIGN}": "*",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
}
_TOKEN = re.compile(r"\d+\.\.\d*|\d+\.\d+|\w[\w.:]*|===|[=!<>]=|=[<>]|<>|//|\*\*|&&|\|\||\S")
_GROUPED_NUMBER = re.compile(r"(?<![\w,])[1-9]\d{0,2}(,\d{3})+(?![\w,])")


def parse_condition(text: str, spellings: Mapping[str, Size]) -> Condition:
    """`spellings` gives the size that each name stands for. Raises ValueError, with the reason and the way out."""
    parser = _Parser(text, spellings)
    return parser.as_condition(parser.whole())


class _Parser:
    def __init__(self, text: str, spellings: Mapping[str, Size]) -> None:
        if len(text) > LONGEST_FORMULA:
            raise ValueError(f"it is longer than {LONGEST_FORMULA:,} characters. Give it in several parts.")
        self.text, self.spellings = text, spellings
        self.tokens = self._split()
        self.position = self.depth = 0

    def _split(self) -> list[str]:
        # The longest name wins, so a dim that is called "past + 1" is read as one.
        names = sorted((name for name in self.spellings if name.strip()), key=len, reverse=True)
        tokens, start = [], 0
        while found := _TOKEN.search(self.text, start):
            start = found.start()
            token = next((name for name in names if self._is_name_at(name, start, len(found[0]))), found[0])
            tokens.append(token)
            start += len(token)
        return tokens

    def _is_name_at(self, name: str, start: int, shortest: int) -> bool:
        after = self.text[start + len(name) : start + len(name) + 1]
        return (
            len(name) >= shortest and self.text.startswith(name, start) and not re.fullmatch(r"\w\w", name[-1] + after)
        )

    @property
    def next(self) -> str:
        return self.tokens[self.position] if self.position < len(self.tokens) else ""

    def take(self, *wanted: str) -> str:
        token = self.next if self.next in wanted else ""
        self.position += bool(token)
        return token

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(repr(token))

    def fail(self, wanted: str) -> NoReturn:
        token = self.next
        if token in _MEANT:
            raise ValueError(f"{token!r} is not part of a formula. Write {_MEANT[token]!r}.")
        if token in ("**", "^"):
            raise ValueError(f"{token!r} is not part of a formula. Write the product out, as in 'side * side'.")
        if re.fullmatch(r"\d+\.\.\d*", token):
            raise ValueError(f"{token!r} is not part of a formula. Write a range as in '1 <= size <= 8'.")
        if re.fullmatch(r"\d+\.\d+", token):
            raise ValueError(f"{token!r} is not a whole number. Multiply both sides, as in '2 * width <= 3 * height'.")
        if token == "," and (grouped := _GROUPED_NUMBER.search(self.text)):
            raise ValueError(f"{grouped[0]!r} has a comma in it. Write {grouped[0].replace(',', '')}.")
        if token == "," and self.depth == 0:
            raise ValueError("a comma does not join conditions. Write 'and'.")
        raise ValueError(f"{wanted} is needed {f'where it has {token!r}' if token else 'at its end'}.")

    def as_condition(self, parsed: Parsed) -> Condition:
        if not isinstance(parsed, Condition):
            self._refuse_stray_sign()
            raise ValueError(f"'{parsed}' is a size, not a condition. Compare it, as in '{parsed} <= 512'.")
        return parsed

    def as_size(self, parsed: Parsed) -> Size:
        if isinstance(parsed, Condition):
            raise ValueError("it has a condition where a size is needed. Join conditions with 'and' or 'or'.")
        return parsed

    def _refuse_stray_sign(self) -> None:
        if self.next not in ("", ")", "and", "or"):
            self.fail("a comparison")

    def whole(self) -> Parsed:
        if not self.tokens:
            raise ValueError("it is empty. Write a formula such as 'height <= 2 * width'.")
        try:
            parsed = self.disjunction()
        except TooComplexError:
            raise ValueError("it is too complex. Give it in several simpler parts.") from None
        if self.next:
            self.fail("an operator")
        return parsed

    def disjunction(self) -> Parsed:
        return self._joined("or", any_of, lambda: self._joined("and", all_of, self.negation))

    def _joined(self, word: str, join: Callable[[list[Condition]], Condition], part: Callable[[], Parsed]) -> Parsed:
        parts = [part()]
        while self.take(word):
            parts.append(part())
        return parts[0] if len(parts) == 1 else join([self.as_condition(parsed) for parsed in parts])

    def negation(self) -> Parsed:
        return ~self.as_condition(self.nested(self.negation)) if self.take("not") else self.comparison()

    def nested(self, part: Callable[[], Parsed]) -> Parsed:
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            raise ValueError(f"it nests deeper than {DEEPEST_NESTING} levels. Give it in several simpler parts.")
        parsed = part()
        self.depth -= 1
        return parsed

    def comparison(self) -> Parsed:
        left = self.sum()
        if word := self.take("in", "not"):
            if word == "not":
                self.expect("in")
            found = any_of(equal(self.as_size(left), member) for member in self.listed())
            return found if word == "in" else ~found
        links = []
        while sign := self.take(*_COMPARISONS):
            right = self.sum()
            links.append(_COMPARISONS[sign](self.as_size(left), self.as_size(right)))
            left = right
        return all_of(links) if links else left

    def listed(self) -> list[Size]:
        self.expect("(")
        members = [self.as_size(self.nested(self.sum))]
        while self.take(",") and self.next != ")":
            members.append(self.as_size(self.nested(self.sum)))
        self.expect(")")
        return members

    def sum(self) -> Parsed:
        return self._chain(("+", "-"), lambda: self._chain(("*", "//", "%"), self.factor))

    def _chain(self, signs: tuple[str, ...], part: Callable[[], Parsed]) -> Parsed:
        left = part()
        while sign := self.take(*signs):
            right = self.as_size(part())
            if right == 0 and sign in ("//", "%"):
                raise ValueError("it divides by zero. Use a divisor of 1 or more.")
            left = _ARITHMETIC[sign](self.as_size(left), right)
        return left

    def factor(self) -> Parsed:
        token = self.next
        is_call = token in ("min", "max") and self.tokens[self.position + 1 : self.position + 2] == ["("]
        if token in self.spellings and not is_call and self.take(token):
            return self.spellings[token]
        if self.take("min", "max"):
            return (minimum if token == "min" else maximum)(*self.listed())
        if self.take("True", "False"):
            return TRUE if token == "True" else FALSE
        if self.take("-"):
            return -self.as_size(self.nested(self.factor))
        if self.take("("):
            inner = self.nested(self.disjunction)
            self.expect(")")
            return inner
        if re.fullmatch(r"[0-9]+(_[0-9]+)*", token):
            return self.number(self.take(token))
        if re.match(r"\w", token) and token not in _WORDS | _MEANT.keys() and not re.fullmatch(r"[\d.]+", token):
            self.unknown(token)
        return self.fail("a name or a number")

    def number(self, token: str) -> int:
        if len(token) > LONGEST_NUMBER:
            raise ValueError(f"{token[:LONGEST_NUMBER]}... is too large for a size. Use a smaller number.")
        # In a list, 1,024 would pass for the two numbers 1 and 24.
        if token.startswith("0") and (grouped := _GROUPED_NUMBER.search(self.text)) and f",{token}" in grouped[0]:
            raise ValueError(f"{grouped[0]!r} has a comma in it. Write {grouped[0].replace(',', '')}.")
        return int(token)

    def unknown(self, token: str) -> NoReturn:
        names = list(self.spellings)
        close = difflib.get_close_matches(token, names, 1) or [name for name in names if token.lower() in name.lower()]
        if close:
            raise ValueError(f"there is no dim {token!r}. Did you mean {close[0]!r}?")
        first = {size: name for name, size in [*self.spellings.items()][::-1] if not isinstance(size, int)}
        names = [name for name in names if name in first.values()]
        known = f"The dims are {', '.join(map(repr, names[:12]))}{', ...' * (len(names) > 12)}."
        raise ValueError(f"there is no dim {token!r}. {known if names else 'The model has no dynamic dims.'}")
