"""Integer formulas over dims, such as `past + new` or `4*h`."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Union

# A number, a dim's label, or an operator with its operands.
Formula = Union[int, str, tuple[str, tuple["Formula", ...]]]  # noqa: UP007

LONGEST_FORMULA = 200
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda top, bottom: Fraction(top) / bottom,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
_UNARY: dict[str, Callable[[Any], int]] = {"floor": math.floor, "ceil": math.ceil, "ceiling": math.ceil}


def parse(text: str) -> Formula | None:
    """The formula that a text spells, or None when it spells none."""

    def convert(node: ast.expr) -> Formula:
        match node:
            case ast.Constant(value=int(number)):
                return int(number)
            case ast.Name(id=name):
                return name
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return ("-", (0, convert(operand)))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYMBOLS:
                return (_SYMBOLS[type(op)], (convert(left), convert(right)))
            case ast.Call(func=ast.Name(id=name), args=[_, *rest] as args):
                if name.lower() in (_BINARY if rest else _UNARY):
                    return (name.lower(), tuple(map(convert, args)))
        raise SyntaxError

    if len(text) > LONGEST_FORMULA or not all(letter.isalnum() or letter in "_ +-*/%()," for letter in text):
        return None
    try:
        return convert(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
        return None


def total(terms: list[Formula]) -> Formula:
    return terms[0] if len(terms) == 1 else ("+", tuple(terms))


def variables(formula: Formula) -> list[str]:
    if isinstance(formula, tuple):
        return list(dict.fromkeys(name for operand in formula[1] for name in variables(operand)))
    return [formula] if isinstance(formula, str) else []


def substitute(formula: Formula, meanings: Mapping[str, Formula]) -> Formula:
    if isinstance(formula, tuple):
        return (formula[0], tuple(substitute(operand, meanings) for operand in formula[1]))
    return meanings.get(formula, formula) if isinstance(formula, str) else formula


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    """The size that a formula gives; negative when there is none."""

    def exact(part: Formula) -> Any:
        if not isinstance(part, tuple):
            return sizes[part] if isinstance(part, str) else part
        operands = [exact(operand) for operand in part[1]]
        return _UNARY[part[0]](operands[0]) if part[0] in _UNARY else functools.reduce(_BINARY[part[0]], operands)

    try:
        size: int = math.floor(exact(formula))
    except ZeroDivisionError:
        return -1
    return size


def show(formula: Formula, nested: bool = False) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    symbol, operands = formula
    if symbol.isalpha():
        return f"{symbol}({', '.join(show(operand) for operand in operands)})"
    text = f" {symbol} ".join(show(operand, nested=True) for operand in operands)
    return f"({text})" if nested else text
