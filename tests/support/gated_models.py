"""Models whose fault lies behind a branch that only a guided search takes."""

RAISES = "elements = Size(x)\n flat = Reshape(x, all)\n [fault] item = Gather(flat, elements)\n deep = Add(x, item)"
MIXES = "[fault] mean = ReduceMean(x, first)\n deep = Sub(x, mean)"
HEALTHY = "deep = Neg(x)"
# No boundary comes near it, and it stands nowhere in the graph.
DEEP_LENGTH = 391


def gated(inside=RAISES, wanted=(DEEP_LENGTH + 9) * 1600, length="length"):
    """Takes the branch `gate/then_branch` when (length + 9) * 1600 is as wanted. No proof sees that."""
    return f"""
    gated (float[batch, {length}] x) => (float[batch, {length}] y)
    <int64 one = {{1}}, int64 pad = {{9}}, int64 hop = {{1600}}, int64 wanted = {{{wanted}}},
     int64[1] all = {{-1}}, int64[1] first = {{0}}> {{
        extent = Shape <start = 1> (x)
        zeros = ConstantOfShape(extent)
        waves = Sin(zeros)
        missing = IsNaN(waves)
        present = Not(missing)
        ones = Cast <to = 7> (present)
        counts = ReduceSum(ones, all)
        frames = ReduceMax <keepdims = 0> (counts)
        padded = Add(frames, pad)
        samples = Mul(padded, hop)
        [compare] hit = Equal(samples, wanted)
        [gate] y = If(hit) <
            then_branch = rare () => (deep) {{ {inside} }},
            else_branch = usual () => (plain) {{ plain = Relu(x) }}>
    }}"""
