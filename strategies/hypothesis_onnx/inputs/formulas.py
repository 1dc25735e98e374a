"""Reads the formulas that exporters write as the names of dims, such as `past + new` or `floor(h/2 - 1/2) + 1`."""

import ast

from hypothesis_onnx.shapes import sizes
from hypothesis_onnx.shapes.sizes import Size

LONGEST_FORMULA = 200
# A numerator and a denominator.
_Ratio = tuple[Size, Size]


def parse(text: str) -> "Size | None":
    """The size that a text spells, rounded down, or None when it spells none."""
    if len(text) > LONGEST_FORMULA or not all(letter.isalnum() or letter in "_ +-*/%()," for letter in text):
        return None
    try:
        return _floor(_ratio(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _floor(ratio: _Ratio) -> Size:
    if ratio[1] == 0:
        raise ZeroDivisionError
    return ratio[0] // ratio[1]


def _ratio(node: ast.expr) -> _Ratio:
    match node:
        case ast.Constant(value=int(number)):
            return int(number), 1
        case ast.Name(id=name):
            return sizes.variable(name), 1
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            top, bottom = _ratio(operand)
            return -top, bottom
        case ast.BinOp(left=left, op=operator, right=right):
            return _combined(_ratio(left), operator, _ratio(right))
        case ast.Call(func=ast.Name(id=name), args=[operand]) if name.lower() in ("floor", "ceil", "ceiling"):
            top, bottom = _ratio(operand)
            return (_floor((top, bottom)) if name.lower() == "floor" else -_floor((-top, bottom))), 1
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as operands) if name.lower() in ("min", "max"):
            extreme = sizes.minimum if name.lower() == "min" else sizes.maximum
            return extreme(*(_floor(_ratio(operand)) for operand in operands)), 1
    raise SyntaxError


def _combined(left: _Ratio, operator: ast.operator, right: _Ratio) -> _Ratio:
    first, second, common = left[0] * right[1], right[0] * left[1], left[1] * right[1]
    match operator:
        case ast.Add():
            return first + second, common
        case ast.Sub():
            return first - second, common
        case ast.Mult():
            return left[0] * right[0], common
        case ast.Div():
            return first, second
        case ast.FloorDiv():
            return _floor((first, second)), 1
        case ast.Mod():
            return first - _floor((first, second)) * second, common
    raise SyntaxError
