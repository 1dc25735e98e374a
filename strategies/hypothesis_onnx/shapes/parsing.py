"""Reads formulas: the conditions that users type, and the sizes that exporters write as the names of dims.

Both have Python's syntax, and one grammar reads them. Nothing is ever run.
"""

import difflib
import operator
import re
from collections.abc import Callable, Mapping
from typing import NoReturn, TypeAlias

from hypothesis_onnx.shapes import ratios
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition, all_of, any_of, at_least, at_most, equal
from hypothesis_onnx.shapes.ratios import Ratio
from hypothesis_onnx.shapes.sizes import Size, TooComplexError, maximum, minimum, remembered, variable

Parsed: TypeAlias = Ratio | Condition

LONGEST_FORMULA = 10_000
# The name of an output's dim grows by about 15 characters with each strided layer.
LONGEST_DIM_NAME = 1_000
# Well inside Python's limit on recursion.
DEEPEST_NESTING = 40
LONGEST_NUMBER = 18
MOST_DIMS_LISTED = 12

_COMPARISONS: dict[str, Callable[[Size, Size], Condition]] = {
    "==": equal,
    "!=": lambda left, right: ~equal(left, right),
    "<=": at_most,
    ">=": at_least,
    "<": lambda left, right: ~at_least(left, right),
    ">": lambda left, right: ~at_most(left, right),
}
_ARITHMETIC: dict[str, Callable[[Ratio, Ratio], Ratio]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_WORDS = {"and", "or", "not", "in", "min", "max", "True", "False"}
# What people type out of habit from other languages, and what a formula has in its place.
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
_RANGE = re.compile(r"\d+\.\.\d*")
_DECIMAL = re.compile(r"\d+\.\d+")
_WHOLE_NUMBER = re.compile(r"[0-9]+(_[0-9]+)*")
# Some tokens are only matched so that an error can quote them whole.
_TOKEN = re.compile(rf"{_RANGE.pattern}|{_DECIMAL.pattern}|\w[\w.:]*|===|[=!<>]=|=[<>]|<>|//|\*\*|&&|\|\||\S")
_GROUPED_NUMBER = re.compile(r"(?<![\w,])[1-9]\d{0,2}(,\d{3})+(?![\w,])")
# A hyphen or a single slash is no sign of a formula: plain names have them too, as `/encoder/Add_output_0_dim_1` does.
_OPERATION = re.compile(r"[\w)] ?(\*\*|//|[+*%]| [-/] ) ?[-\w(]")
_CALL = re.compile(r"(?<!\w)([A-Z]\w*|floor|ceil|ceiling|min|max|round|sqrt|log)\(")


def parse_condition(text: str, spellings: Mapping[str, Size]) -> Condition:
    """Read a condition that a user typed. `spellings` gives the size that each name stands for.

    Raises ValueError, with the reason and the way out.
    """
    parser = _Parser(text, spellings)
    return parser.as_condition(parser.whole())


@remembered
def parse_size(text: str) -> "Size | None":
    """Read a formula such as `past + new` or `floor(h/2 - 1/2) + 1`, in which each name is a variable.

    The result is rounded down. It is None if the text is no formula, or one that cannot be computed exactly.
    """
    if len(text) > LONGEST_DIM_NAME:
        return None
    try:
        parser = _SizeParser(text)
        return parser.as_size(parser.whole())
    except ValueError:
        return None


def is_unread_formula(name: str) -> bool:
    """Return whether a dim's name looks like a formula that `parse_size` cannot read, so that nothing checks it."""
    start = name[:LONGEST_DIM_NAME]
    looks_like_formula = _OPERATION.search(start) or _CALL.search(start)
    return bool(looks_like_formula) and parse_size(name) is None


class _Parser:
    """A recursive descent. Each rule is a method, from `disjunction`, which binds most loosely, down to `operand`."""

    # Users may not write `/`, which would hide how the result is rounded.
    PRODUCT_SIGNS: tuple[str, ...] = ("*", "//", "%")

    def __init__(self, text: str, spellings: Mapping[str, Size]) -> None:
        if len(text) > LONGEST_FORMULA:
            raise ValueError(f"it is longer than {LONGEST_FORMULA:,} characters. Give it in several parts.")
        self.text = text
        self.spellings = spellings
        self.tokens = _split(text, spellings)
        self.position = 0
        self.depth = 0

    # Tokens

    def peek(self, ahead: int = 0) -> str:
        """Return a coming token, or "" past the end."""
        position = self.position + ahead
        return self.tokens[position] if position < len(self.tokens) else ""

    def take(self, *wanted: str) -> str:
        """Consume and return the next token if it is one of these. Otherwise return ""."""
        token = self.peek()
        if not token or token not in wanted:
            return ""
        self.position += 1
        return token

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(repr(token))

    # Rules

    def whole(self) -> Parsed:
        """Read the whole text, and refuse anything that is left over."""
        if not self.tokens:
            raise ValueError("it is empty. Write a formula such as 'height <= 2 * width'.")
        try:
            parsed = self.disjunction()
        except TooComplexError:
            raise ValueError("it is too complex. Give it in several simpler parts.") from None
        if self.peek():
            self.fail("an operator")
        return parsed

    def nested(self, rule: Callable[[], Parsed]) -> Parsed:
        """Apply a rule that may lead back to its caller."""
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            raise ValueError(f"it nests deeper than {DEEPEST_NESTING} levels. Give it in several simpler parts.")
        parsed = rule()
        self.depth -= 1
        return parsed

    def disjunction(self) -> Parsed:
        parts = [self.conjunction()]
        while self.take("or"):
            parts.append(self.conjunction())
        return parts[0] if len(parts) == 1 else any_of(map(self.as_condition, parts))

    def conjunction(self) -> Parsed:
        parts = [self.negation()]
        while self.take("and"):
            parts.append(self.negation())
        return parts[0] if len(parts) == 1 else all_of(map(self.as_condition, parts))

    def negation(self) -> Parsed:
        if self.take("not"):
            return ~self.as_condition(self.nested(self.negation))
        return self.comparison()

    def comparison(self) -> Parsed:
        """Read a comparison, a chain of them, or an `in`. A sum that nothing is compared with comes back as it is."""
        left = self.sum()
        if self.take("in"):
            return self.membership(left)
        if self.take("not"):
            self.expect("in")
            return ~self.membership(left)
        # Comparisons chain, as in 1 <= size <= 8.
        links = []
        while sign := self.take(*_COMPARISONS):
            right = self.sum()
            links.append(_COMPARISONS[sign](self.as_size(left), self.as_size(right)))
            left = right
        return all_of(links) if links else left

    def membership(self, left: Parsed) -> Condition:
        members = self.bracketed_list()
        return any_of(equal(self.as_size(left), self.as_size(member)) for member in members)

    def bracketed_list(self) -> list[Ratio]:
        """Read `(a, b, ...)`, which may end in a comma."""
        self.expect("(")
        members = [self.as_number(self.nested(self.sum))]
        while self.take(",") and self.peek() != ")":
            members.append(self.as_number(self.nested(self.sum)))
        self.expect(")")
        return members

    def sum(self) -> Parsed:
        return self.chain(("+", "-"), self.product)

    def product(self) -> Parsed:
        return self.chain(self.PRODUCT_SIGNS, self.signed)

    def chain(self, signs: tuple[str, ...], rule: Callable[[], Parsed]) -> Parsed:
        """Read operands with these signs between them, and compute from left to right."""
        left = rule()
        while sign := self.take(*signs):
            right = self.as_number(rule())
            left = _ARITHMETIC[sign](self.as_number(left), right)
        return left

    def signed(self) -> Parsed:
        if self.peek() not in self.spellings and self.take("-"):
            return -self.as_number(self.nested(self.signed))
        return self.operand()

    def operand(self) -> Parsed:
        """Read a name, a min or max, True or False, a formula in brackets, or a whole number."""
        token = self.peek()
        is_call = token in ("min", "max") and self.peek(1) == "("
        if token in self.spellings and not is_call and self.take(token):
            return Ratio(self.spellings[token])
        if self.take("min", "max"):
            pick = minimum if token == "min" else maximum
            return Ratio(pick(*map(self.as_size, self.bracketed_list())))
        if self.take("True", "False"):
            return TRUE if token == "True" else FALSE
        if self.take("("):
            inner = self.nested(self.disjunction)
            self.expect(")")
            return inner
        if _WHOLE_NUMBER.fullmatch(token):
            return Ratio(self.whole_number())
        is_name = re.match(r"\w", token) and not re.fullmatch(r"[\d.]+", token)
        if is_name and token not in _WORDS and token not in _MEANT:
            raise ValueError(f"there is no dim {token!r}. {_dims_to_try(token, self.spellings)}")
        return self.fail("a name or a number")

    def whole_number(self) -> int:
        """Read a number. Refuse one that is too long, or that is the tail of one written with commas."""
        token = self.take(self.peek())
        if len(token) > LONGEST_NUMBER:
            raise ValueError(f"{token[:LONGEST_NUMBER]}... is too large for a size. Use a smaller number.")
        # In a list, 1,024 would pass for the two numbers 1 and 24.
        if token.startswith("0"):
            grouped = _GROUPED_NUMBER.search(self.text)
            if grouped and f",{token}" in grouped[0]:
                _refuse_grouped_number(grouped[0])
        return int(token)

    # Types and errors

    def as_condition(self, parsed: Parsed) -> Condition:
        """Return what was read if it is a condition, and otherwise raise an error that says how to make it one."""
        if isinstance(parsed, Condition):
            return parsed
        # In `height = 1` the mistake is the sign that follows, and not that `height` is a size.
        if self.peek() not in ("", ")", "and", "or"):
            self.fail("a comparison")
        size = parsed.rounded_down()
        raise ValueError(f"'{size}' is a size, not a condition. Compare it, as in '{size} <= 512'.")

    def as_number(self, parsed: Parsed) -> Ratio:
        if isinstance(parsed, Condition):
            raise ValueError("it has a condition where a size is needed. Join conditions with 'and' or 'or'.")
        return parsed

    def as_size(self, parsed: Parsed) -> Size:
        return self.as_number(parsed).rounded_down()

    def fail(self, wanted: str) -> NoReturn:
        """Refuse the next token, and say what was probably meant by it."""
        token = self.peek()
        if not token:
            raise ValueError(f"{wanted} is needed at its end.")
        if token in _MEANT:
            raise ValueError(f"{token!r} is not part of a formula. Write {_MEANT[token]!r}.")
        if token in ("**", "^"):
            raise ValueError(f"{token!r} is not part of a formula. Write the product out, as in 'side * side'.")
        if _RANGE.fullmatch(token):
            raise ValueError(f"{token!r} is not part of a formula. Write a range as in '1 <= size <= 8'.")
        if _DECIMAL.fullmatch(token):
            raise ValueError(f"{token!r} is not a whole number. Multiply both sides, as in '2 * width <= 3 * height'.")
        if token == "," and (grouped := _GROUPED_NUMBER.search(self.text)):
            _refuse_grouped_number(grouped[0])
        if token == "," and self.depth == 0:
            raise ValueError("a comma does not join conditions. Write 'and'.")
        raise ValueError(f"{wanted} is needed where it has {token!r}.")


class _SizeParser(_Parser):
    """Adds what exporters write: exact fractions, powers and functions. Any identifier is a variable."""

    PRODUCT_SIGNS = (*_Parser.PRODUCT_SIGNS, "/")

    def __init__(self, text: str) -> None:
        super().__init__(text, {})
        self.open_calls = 0

    def operand(self) -> Parsed:
        """Read a base and any power of it."""
        base = self.base()
        if self.take("**"):
            return self.as_number(base) ** self.as_number(self.nested(self.signed))
        return base

    def base(self) -> Parsed:
        """Read a variable, a call, a decimal inside a call, or else an operand as users write them."""
        token = self.peek()
        if token.isidentifier():
            self.take(token)
            return self.call(token) if self.peek() == "(" else Ratio(variable(token))
        # A float only makes a size inside a function that rounds it. Elsewhere, 1.5 is likelier part of a name.
        if self.open_calls and _DECIMAL.fullmatch(token):
            return ratios.decimal(self.take(token))
        return super().operand()

    def call(self, function: str) -> Ratio:
        self.open_calls += 1
        operands = self.bracketed_list()
        self.open_calls -= 1
        return ratios.call(function, operands)


def _split(text: str, spellings: Mapping[str, Size]) -> list[str]:
    """Split a formula into tokens. The longest known name wins, so a dim that is called "past + 1" is one token."""
    names = sorted((name for name in spellings if name.strip()), key=len, reverse=True)
    tokens = []
    position = 0
    while found := _TOKEN.search(text, position):
        token = found[0]
        for name in names:
            if len(name) >= len(token) and _is_name_at(text, found.start(), name):
                token = name
                break
        tokens.append(token)
        position = found.start() + len(token)
    return tokens


def _is_name_at(text: str, start: int, name: str) -> bool:
    """Return whether the name stands here, and does not end in the middle of a word."""
    end = start + len(name)
    return text.startswith(name, start) and not re.fullmatch(r"\w\w", text[end - 1 : end + 1])


def _refuse_grouped_number(number: str) -> NoReturn:
    raise ValueError(f"{number!r} has a comma in it. Write {number.replace(',', '')}.")


def _dims_to_try(token: str, spellings: Mapping[str, Size]) -> str:
    """Suggest the name that is most like an unknown one, or else list the dims."""
    alike = difflib.get_close_matches(token, list(spellings), 1)
    alike += [name for name in spellings if token.lower() in name.lower()]
    if alike:
        return f"Did you mean {alike[0]!r}?"
    first_spellings: dict[Size, str] = {}
    for name, size in spellings.items():
        if not isinstance(size, int):
            first_spellings.setdefault(size, name)
    listed = [repr(name) for name in first_spellings.values()]
    if not listed:
        return "The model has no dynamic dims."
    if len(listed) > MOST_DIMS_LISTED:
        listed[MOST_DIMS_LISTED:] = ["..."]
    return f"The dims are {', '.join(listed)}."
