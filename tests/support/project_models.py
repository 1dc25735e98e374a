"""Small models for the tests of the CI workflow. Each fault can be worked out by hand."""

HEALTHY = """
g (float[batch, 2, 2] x) => (float[batch, 3] y)
<int64[2] target = {-1, 4}, float[4, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}> {
    [flatten] rows = Reshape(x, target)
    [hidden] y = MatMul(rows, w)
}"""
# Works only at batch 1.
BAKED = HEALTHY.replace("{-1, 4}", "{1, -1}")


def table(rows):
    """Adds a row of a table to each position, so it works up to a length of `rows`."""
    return f"""
    g (float[length] x) => (float[length] y)
    <float[{rows}] table = {{{", ".join(["0.5"] * rows)}}}, int64 zero = {{0}}, int64 one = {{1}}> {{
        shape = Shape(x)
        size = Gather(shape, zero)
        positions = Range(zero, size, one)
        [lookup] rows = Gather(table, positions)
        y = Add(x, rows)
    }}"""


# Works while the product of the two lengths is under 200,000.
JOINT = """
g (float[first] a, float[second] b) => (float[1] y)
<float[2] table = {1, 2}, int64[1] limit = {100000}> {
    first = Shape(a)
    second = Shape(b)
    product = Mul(first, second)
    index = Div(product, limit)
    [lookup] y = Gather(table, index)
}"""
# One limit, which shows at another node in each branch.
TWO_BRANCHES = """
g (float[length] x, bool flag) => (float[4] y) <int64[1] four = {4}> {
    [choice] y = If(flag) <
        then_branch = yes () => (float[4] a) { [left] a = Reshape(x, four) },
        else_branch = no () => (float[4] b) { [right] b = Reshape(x, four) }
    >
}"""
# Works only on a square image.
SQUARE = """
g (float[1, 3, height, width] x) => (float[1, 6, n, m] y) {
    turned = Transpose<perm = [0, 1, 3, 2]>(x)
    y = Concat<axis = 1>(x, turned)
}"""
