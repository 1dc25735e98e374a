"""Models with one fault each, behind a condition that the boundaries do not meet.

python benchmarks/deep_models.py FOLDER    writes them there
"""

import sys
from pathlib import Path

import onnx
import onnx.parser

SEQUENCE = "float[batch, length, 4] x"
IMAGE = "float[batch, 1, height, width] x"
SIZES = """
    shape = Shape(x)
    batch = Gather(shape, zero)
    length = Gather(shape, one)
"""
SIDES = """
    shape = Shape(x)
    height = Gather(shape, two)
    width = Gather(shape, three)
"""
# Raises whenever it runs, and cannot be folded away at load.
BROKEN = """
    elements = Size(x)
    flat = Reshape(x, minus_one)
    [fault] item = Gather(flat, elements)
    broken = Add(x, item)
"""


def branch(name: str, condition: str, nodes: str = BROKEN, result: str = "broken") -> str:
    return f"""
    {name} = If({condition}) <
        then_branch = {name}_then () => ({result}) {{ {nodes} }},
        else_branch = {name}_else () => ({name}_plain) {{ {name}_plain = Relu(x) }}>
    """


def model(inputs: str, nodes: str, **constants: float) -> onnx.ModelProto:
    """The nodes make `y`, which is shaped like `x`."""
    named = {"zero": 0, "one": 1, "two": 2, "three": 3, **constants}
    typed = [f"{'int64' if isinstance(value, int) else 'float'} {name} = {{{value}}}" for name, value in named.items()]
    output = inputs.partition(" x")[0]
    return onnx.parser.parse_model(f"""
    <ir_version: 9, opset_import: ["" : 18]>
    deep ({inputs}) => ({output} y) <int64[1] minus_one = {{-1}}, {", ".join(typed)}> {{ {nodes} }}
    """)


def derived_length() -> onnx.ModelProto:
    """One length, 1391, which stands nowhere in the graph."""
    nodes = "padded = Add(length, pad)\n samples = Mul(padded, hop)\n hit = Equal(samples, wanted)"
    return model(SEQUENCE, SIZES + nodes + branch("y", "hit"), pad=9, hop=160, wanted=224000)


def exact_area() -> onnx.ModelProto:
    """One area, 101 x 103."""
    nodes = "area = Mul(height, width)\n hit = Equal(area, wanted)\n wide = Greater(width, one)\n"
    nodes += "tall = Greater(height, one)\n plane = And(wide, tall)\n both = And(hit, plane)"
    return model(IMAGE, SIDES + nodes + branch("y", "both"), wanted=10403)


def two_conditions() -> onnx.ModelProto:
    """The sum and the difference of the sides are both fixed: 187 x 113."""
    nodes = """
    total = Add(height, width)
    excess = Sub(height, width)
    first = Equal(total, wanted_total)
    second = Equal(excess, wanted_excess)
    both = And(first, second)
    """
    return model(IMAGE, SIDES + nodes + branch("y", "both"), wanted_total=300, wanted_excess=74)


def three_nested_branches() -> onnx.ModelProto:
    """The length leaves 11 when divided by 37, is over 400, and leaves 6 when divided by a batch of 11."""
    inner = "rest = Mod(length, batch)\n square = Mul(batch, batch)\n key = Add(square, rest)\n"
    inner += "third = Equal(key, wanted)"
    middle = "second = Greater(length, long)" + branch("middle", "second", inner + branch("inner", "third"), "inner")
    nodes = "phase = Mod(length, period)\n first = Equal(phase, offset)" + branch("y", "first", middle, "middle")
    return model(SEQUENCE, SIZES + nodes, period=37, offset=11, long=400, wanted=127)


def one_token() -> onnx.ModelProto:
    """One id of 50,000 is the largest of its input: row 311 and column 57 of a table with 128 columns."""
    nodes = f"""
    table = Constant <value = float[50000] {{{", ".join(["0"] * 50000)}}}> ()
    looked_up = Gather(table, ids)
    top = ReduceMax <keepdims = 0> (ids)
    row = Div(top, columns)
    column = Mod(top, columns)
    first = Equal(row, wanted_row)
    second = Equal(column, wanted_column)
    both = And(first, second)
    bias = ReduceSum <keepdims = 0> (looked_up)
    """
    nodes += branch("chosen", "both") + "y = Add(chosen, bias)"
    return model(f"{SEQUENCE}, int64[1, 4] ids", nodes, columns=128, wanted_row=311, wanted_column=57)


def narrow_setting() -> onnx.ModelProto:
    """The square of a speed lies within 0.0001 of 1.5."""
    nodes = "square = Mul(speed, speed)\n off = Sub(square, wanted)\n far = Abs(off)\n hit = Less(far, width)"
    return model(f"{SEQUENCE}, float speed", nodes + branch("y", "hit"), wanted=1.5, width=0.0001)


def last_turn_of_a_loop() -> onnx.ModelProto:
    """A Loop takes one turn for each 3 frames, and goes wrong when its last turn is number 229."""
    check = "next = Add(turn, one)\n is_last = Equal(next, turns)\n is_late = Equal(turn, wanted)\n"
    check += "hit = And(is_last, is_late)\n go_on = Identity(going)"
    nodes = f"""
    turns = Div(length, three)
    always = Equal(one, one)
    y = Loop(turns, always, x) <body = body (int64 turn, bool going, carried) => (go_on, stepped) {{
        {check} {branch("stepped", "hit")}
    }}>
    """
    return model(SEQUENCE, SIZES + nodes, wanted=229)


def silent_nan() -> onnx.ModelProto:
    """No If: a Where picks a NaN when length * (length + 5) is 596,750, at 770."""
    nodes = """
    longer = Add(length, five)
    product = Mul(length, longer)
    hit = Equal(product, wanted)
    sign = Where(hit, below, above)
    [fault] gain = Sqrt(sign)
    y = Mul(x, gain)
    """
    return model(SEQUENCE, SIZES + nodes, five=5, wanted=596750, below=-1.0, above=1.0)


def hashed_sizes() -> onnx.ModelProto:
    """A hash of both sizes has one value in 2003. Being near it says nothing."""
    nodes = """
    mixed = Mul(batch, stir)
    key = Add(length, mixed)
    square = Mul(key, key)
    cube = Mul(square, key)
    hashed = Mod(cube, buckets)
    hit = Equal(hashed, wanted)
    """
    return model(SEQUENCE, SIZES + nodes + branch("y", "hit"), stir=7919, buckets=2003, wanted=1234)


def zero_divisor() -> onnx.ModelProto:
    """No comparison at all: a divisor is zero at length 183."""
    nodes = """
    frames = Cast <to = 1> (length)
    scaled = Mul(frames, step)
    divisor = Sub(scaled, shift)
    [fault] y = Div(x, divisor)
    """
    return model(SEQUENCE, SIZES + nodes, step=0.5, shift=91.5)


def one_bad_row() -> onnx.ModelProto:
    """One weight of 200,000 is negative and reaches a Sqrt. Nothing in the graph points to its id."""
    weights = ["1"] * 200000
    weights[123457] = "-1"
    nodes = f"""
    table = Constant <value = float[200000] {{{", ".join(weights)}}}> ()
    looked_up = Gather(table, ids)
    [fault] roots = Sqrt(looked_up)
    bias = ReduceSum <keepdims = 0> (roots)
    y = Add(x, bias)
    """
    return model(f"{SEQUENCE}, int64[1, 64] ids", nodes)


BUILDERS = (
    derived_length,
    exact_area,
    two_conditions,
    three_nested_branches,
    one_token,
    narrow_setting,
    last_turn_of_a_loop,
    silent_nan,
    hashed_sizes,
    zero_divisor,
    one_bad_row,
)


def write_models(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{build.__name__}.onnx" for build in BUILDERS]
    for build, path in zip(BUILDERS, paths, strict=True):
        onnx.save(build(), path)
    return paths


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(*write_models(Path(sys.argv[1])), sep="\n")
