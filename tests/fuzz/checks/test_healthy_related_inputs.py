"""Sound models whose inputs must agree with each other in ways that no name says."""

import pytest

from support.trying import try_model

TIED = {
    "text + patches + 1": """g (float[1, text, 4] words, float[1, patches, 4] image, float[1, keys, 1] tied)
        => (float[1, ?, 4] y) {
        ended = Pad(image, $[0, 0, 0, 0, 1, 0])
        all = Concat <axis = 1> (ended, words)
        y = Mul(all, tied)
    }""",
    "height * width": """g (float[1, 2, height, width] map, float[1, keys, 3] tied) => (float[1, ?, 5] y) {
        flat = Reshape(map, $[0, 2, -1])
        cells = Transpose <perm = [0, 2, 1]> (flat)
        y = Concat <axis = 2> (cells, tied)
    }""",
    "(samples + 3) // 4": """g (float[1, 1, samples] audio, float[1, keys, 1] tied) => (float[1, ?, 2] y) {
        frames = Conv <strides = [4]> (audio, $(2, 1, 1))
        turned = Transpose <perm = [0, 2, 1]> (frames)
        y = Mul(turned, tied)
    }""",
    "length": """g (float[1, length, 4] x, float[1, rows, keys] tied) => (float[1, length, length] y) {
        turned = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(x, turned)
        y = Add(scores, tied)
    }""",
}
QUIET = {
    "the last token by its length": """g (float[batch, length, 4] x, int64[batch, 1] counts) => (float[batch, 4] y) {
        last = Sub(counts, $1)
        picked = GatherND <batch_dims = 1> (x, last)
        real = Cast <to = 1> (counts)
        y = Div(picked, real)
    }""",
    "lengths that split packed rows": """g (float[total, 4] rows, int64[parts] sizes) => (float[?, 4] y) {
        parts = SplitToSequence(rows, sizes)
        y = ConcatFromSequence <axis = 0> (parts)
    }""",
    "beams that pick rows of the cache": """g (float[batch, 4] cache, int64[batch] beams) => (float[batch, 4] y) {
        y = Gather(cache, beams)
    }""",
    "a dense graph network": """g (float[N, 4] x, float[N, N] adjacent) => (float[N, 4] y) {
        y = MatMul(adjacent, x)
    }""",
}
ONLY_WARNED = {
    "offsets": """g (int64[n] ids, int64[bags] offsets) => (float[bags] y) {
        values = Gather($(70,), ids)
        running = CumSum(values, $0)
        padded = Pad(running, $[1, 0])
        later = Slice(offsets, $[1], $[1000000])
        count = Shape(ids)
        ends = Concat <axis = 0> (later, count)
        high = Gather(padded, ends)
        low = Gather(padded, offsets)
        sums = Sub(high, low)
        sizes = Sub(ends, offsets)
        real = Cast <to = 1> (sizes)
        y = Div(sums, real)
    }""",
    "an end token": """g (int64[1, length] ids) => (float[4] y) {
        words = Gather($(70, 4), ids)
        is_end = Equal(ids, $2)
        flat = Reshape(is_end, $[-1])
        ends = Compress <axis = 1> (words, flat)
        last = Gather <axis = 1> (ends, $-1)
        y = Squeeze(last, $[0])
    }""",
    "a row for each placeholder": """g (int64[batch, length] ids, float[patches, 4] image) => (float[?, 4] y) {
        words = Gather($(70, 4), ids)
        is_image = Equal(ids, $60)
        places = NonZero(is_image)
        shape = Shape(places)
        count = Gather(shape, $1)
        rows = Range($0, count, $1)
        taken = GatherND(image, rows_as_column)
        rows_as_column = Unsqueeze(rows, $[1])
        total = ReduceSum <keepdims = 0> (words)
        y = Add(taken, total)
    }""",
    "a row of padding": """g (int64[batch, length] ids) => (float[batch, 1] y) {
        values = Gather($(70,), ids)
        is_padding = Equal(ids, $0)
        is_word = Not(is_padding)
        real = Cast <to = 1> (is_word)
        count = ReduceSum(real, $[1])
        total = ReduceSum(values, $[1])
        y = Div(total, count)
    }""",
    "corners in order": """g (float[count, 4] boxes) => (float[count, 2] y) {
        near, far = Split <axis = 1, num_outputs = 2> (boxes)
        size = Sub(far, near)
        y = Log(size)
    }""",
    "a share under 1": """g (float[batch, 8] x, float[1] share) => (float[batch, 8] y) {
        rest = Sub($1.0, share)
        root = Sqrt(rest)
        y = Mul(x, root)
    }""",
}


@pytest.mark.parametrize("formula", TIED)
def test_a_dim_that_follows_another_input_is_a_constraint(tmp_path, formula):
    tried = try_model(tmp_path, TIED[formula], min_dim=1, max_cases=80)
    tried.assert_quiet()
    assert tried.report.dims["keys"].tied_to == formula


@pytest.mark.parametrize("name", QUIET)
def test_values_that_follow_another_input_are_fed_so(tmp_path, name):
    tried = try_model(tmp_path, QUIET[name], min_dim=1)
    tried.assert_quiet()
    assert tried.report.passed > 100


@pytest.mark.parametrize("name", ONLY_WARNED)
def test_a_fault_that_needs_values_which_are_not_valid_is_only_a_warning(tmp_path, name):
    tried = try_model(tmp_path, ONLY_WARNED[name], min_dim=1, max_cases=250)
    tried.assert_passed()
    assert tried.report.warnings
    assert tried.report.passed > 30


def test_two_sides_of_one_image_that_must_be_equal_stay_a_failure(tmp_path):
    text = """g (float[1, 1, height, width] image, float[1, 1, height, 1] gain) => (float[1, 1, ?, ?] y) {
        turned = Transpose <perm = [0, 1, 3, 2]> (image)
        [mirror] both = Concat <axis = 1> (image, turned)
        mean = ReduceMean(both, $[1])
        y = Mul(mean, gain)
    }"""
    assert try_model(tmp_path, text, min_dim=1).failure.node == "mirror"
