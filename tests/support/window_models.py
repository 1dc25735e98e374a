"""Models that cut a picture into windows of 4 x 4, as a Swin transformer does."""

_SIDES = """
    rows = Shape <end = 1> (x)  high = Shape <start = 1, end = 2> (x)  wide = Shape <start = 2, end = 3> (x)
    down = Div(high, $[4])  across = Div(wide, $[4])"""
# The mask was traced on a picture of 16 windows.
_MASK = """
    [mask] by_picture = Reshape(windows, $[-1, 16, 16, 2])
    masked = Add(by_picture, $(1, 16, 16, 1))
    scores = Reshape(masked, $[-1, 16, 2])"""


def partition(batch="rows"):
    """Returns the windows. `batch` is what the Reshape is given for the first axis: "rows" or "$[-1]"."""
    return f"""g (float[batch, height, width, 2] x) => (float[?, 16, 2] windows) {{ {_SIDES} {_partition(batch)} }}"""


def block(batch="rows", has_baked_mask=False, batch_behind=None):
    """Works on each window, and puts the picture together again."""
    scores = _MASK if has_baked_mask else "scores = Tanh(windows)"
    return f"""g (float[batch, height, width, 2] x) => (float[batch, height, width, 2] y) {{
        {_SIDES} {_partition(batch)} {scores}
        shares = Softmax <axis = 1> (scores)
        tiled = Concat <axis = 0> ({batch_behind or batch}, down, across, $[4, 4, 2])
        tiles = Reshape(shares, tiled)
        turned_back = Transpose <perm = [0, 1, 3, 2, 4, 5]> (tiles)
        whole = Concat <axis = 0> ({batch_behind or batch}, high, wide, $[2])
        [reverse] picture = Reshape(turned_back, whole)
        y = Add(x, picture)
    }}"""


def _partition(batch):
    return f"""
    target = Concat <axis = 0> ({batch}, down, $[4], across, $[4, 2])
    [partition] cut = Reshape(x, target)
    turned = Transpose <perm = [0, 1, 3, 2, 4, 5]> (cut)
    windows = Reshape(turned, $[-1, 16, 2])"""
