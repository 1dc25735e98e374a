"""Envelopes, headlines, causes and fixes, and that the flags offered under `accept` do make a run pass."""

import shlex

import pytest

from shapefuzz.model.sources import source_line
from support.building import build
from support.models import BAKED_BATCH, POSITION_TABLE
from support.trying import try_model

SKIP_CONNECTION = """g (float[1, 1, height, width] x) => (float[1, 2, height, width] y) {
    [down] small = Conv <strides = [4, 4], pads = [1, 1, 1, 1]> (x, $(1, 1, 3, 3))
    [up] large = Resize(small, "", $[1.0, 1.0, 4.0, 4.0])
    [join] y = Concat <axis = 1> (x, large)
}"""
SQUARE_ONLY = """g (float[1, 1, height, width] x) => (float[1, 2, height, width] y) {
    turned = Transpose <perm = [0, 1, 3, 2]> (x)
    [join] y = Concat <axis = 1> (x, turned)
}"""
TWO_RATES = """g (float[1, length] x, int64 sr) => (float[1, ?] y) {
    wide = Equal(sr, $16000)
    [rate] y = If(wide) <
        then_branch = high () => (float[1, ?] a) {
            rest = Slice(x, $[20], $[9223372036854775807], $[1])
            [window] a, places = TopK(rest, $[4])
        },
        else_branch = low () => (float[1, ?] b) { [best] b, unused = TopK(x, $[12]) }
    >
}"""
CLAMPED_POSITIONS = """g (float[batch, length, 4] x) => (float[batch, length, 4] y) {
    length = Shape <start = 1, end = 2> (x)
    [clamp] positions = Slice($(1, 40, 4), $[0], length, $[1])
    h = Tanh(x)
    [add] y = Add(h, positions)
}"""
BAKED_STATE = """g (float[3, batch, 2] x) => (float[3, 1, batch, 2] y) {
    [rnn] y = RNN <hidden_size = 2> (x, $(1, 2, 2), $(1, 2, 2), "", "", $(1, 1, 2))
}"""
ODD_NAME = """g (float[?, 2] "input:0") => (float[?, 2] y) { y = Reshape("input:0", $[3, 2]) }"""
LIMITS = [
    pytest.param(
        POSITION_TABLE,
        "the model fails when length is over 50",
        "Gather 'lookup' reads past the end of a table of 50 rows;"
        " that is usually a limit of the model, unless the export froze it at the example's length",
        "--dim length=1..50",
        {"length": ((0, 50),)},
        id="table end",
    ),
    pytest.param(
        CLAMPED_POSITIONS,
        "the model fails when length is over 40",
        "Slice 'clamp' needs a table of 41 entries, but its table has 40;"
        " that is usually a limit of the model, unless the export froze it at the example's length",
        "--dim length=1..40",
        {"length": ((0, 40),), "batch": ((0, 64),)},
        id="clamped table",
    ),
    pytest.param(
        BAKED_BATCH,
        "the model fails when batch is over 1",
        "Reshape 'flatten' has the constant target [1, -1], which folds the batch into one row",
        "--dim batch=1",
        {"batch": ((1, 1),)},
        id="baked batch",
    ),
    pytest.param(
        BAKED_STATE,
        "the model fails when batch is over 1",
        "RNN 'rnn' has a constant initial state of shape [1, 1, 2], which does not fit its input [3, 2, 2]",
        "--dim batch=1",
        {"batch": ((1, 1),)},
        id="baked state",
    ),
    pytest.param(
        ODD_NAME,
        "the model fails when input:0:0 is not 3",
        "Reshape 'Reshape_y' has the constant target [3, 2], which does not follow its input [1, 2]",
        "--dim input:0:0=3",
        {"input:0:0": ((3, 3),)},
        id="unnamed dim",
    ),
    pytest.param(
        SQUARE_ONLY,
        "the model fails when height is not equal to width",
        None,
        "--where 'height == width'",
        {},
        id="equal dims",
    ),
]


def assert_passes_with(flags, tried):
    words = shlex.split(flags)
    given = list(zip(words[::2], words[1::2], strict=True))
    dims = dict(word.rsplit("=", 1) for flag, word in given if flag == "--dim")
    where = tuple(word for flag, word in given if flag == "--where")
    try_model(tried.path.parent, tried.path, dims=dims, where=where).assert_passed()


@pytest.mark.parametrize(("text", "headline", "cause", "accept", "passed"), LIMITS)
def test_a_limit_is_put_into_words_and_can_be_accepted(tmp_path, text, headline, cause, accept, passed):
    tried = try_model(tmp_path, text, max_cases=400 if text == SQUARE_ONLY else 200)
    diagnosis = tried.failure.diagnosis
    assert (diagnosis.headline, diagnosis.cause, diagnosis.accept) == (headline, cause, accept)
    assert {name: tried.report.dims[name].passed for name in passed} == passed
    assert_passes_with(accept, tried)


def test_a_period_is_found_for_both_sides(tmp_path):
    tried = try_model(tmp_path, SKIP_CONNECTION, max_cases=700)
    diagnosis = tried.failure.diagnosis
    assert (tried.failure.node, tried.failure.origin) == ("join", "up")
    assert diagnosis.headline == "the model fails when height or width is not a multiple of 4"
    assert (
        diagnosis.fix
        == "pad the input to a size that works, or make each upsampling a resize to the other tensor's own shape"
    )
    for dim in tried.report.dims.values():
        assert dim.multiple_of == 4
        assert all(low == high and low % 4 == 0 for low, high in dim.passed)
        assert all(size % 4 for low, high in dim.failed for size in range(max(1, low), high + 1))
    assert_passes_with(diagnosis.accept, tried)


def test_each_branch_gets_its_own_window(tmp_path):
    tried = try_model(tmp_path, TWO_RATES, values={"sr": "8000,16000"}, dims={"length": "1..64"}, max_cases=200)
    length = tried.report.dims["length"]
    assert (length.passed, length.failed) == (((12, 64),), ((1, 11),))
    assert length.branches == {"sr=8000": ((12, 64),), "sr=16000": ((24, 64),)}
    assert {failure.diagnosis.headline for failure in tried.report.failures} == {
        "the model fails when length is under 12",
        "the model fails when length is under 24 and sr is 16000",
    }
    assert_passes_with(" ".join(failure.diagnosis.accept for failure in tried.report.failures), tried)


def test_an_offered_range_keeps_the_limit_that_the_user_already_set(tmp_path):
    text = """g (float[length] x) => (float[1] y) {
        size = Size(x)
        positions = Range($0, size, $1)
        embedded = Gather($(50,), positions)
        [third] y = Gather(embedded, $[2])
    }"""
    tried = try_model(tmp_path, text, dims={"length": "1..50"}, max_cases=60)
    assert tried.failure.diagnosis.accept == "--dim length=3..50"


def test_a_limit_on_a_sum_is_offered_as_a_condition(tmp_path):
    text = """g (float[first] a, float[second] b) => (float[?] y) {
        both = Concat <axis = 0> (a, b)
        size = Size(both)
        positions = Range($0, size, $1)
        [lookup] embedded = Gather($(40,), positions)
        y = Add(both, embedded)
    }"""
    tried = try_model(tmp_path, text, max_cases=60)
    failure = tried.failure
    assert failure.shapes["a"][0] + failure.shapes["b"][0] == 41
    assert (failure.diagnosis.accept, failure.when) == ("--where 'first + second <= 40'", "first + second >= 41")
    assert_passes_with(failure.diagnosis.accept, tried)


def test_a_single_bad_size_is_a_hole(tmp_path):
    text = """g (float[length] x) => (float[1] y) {
        shape = Shape(x)
        unlucky = Equal(shape, $77)
        index = Where(unlucky, $[9], $[0])
        y = Gather($(3,), index)
    }"""
    tried = try_model(tmp_path, text, max_cases=80)
    assert tried.failure.diagnosis.headline == "the model fails when length is 77"
    assert tried.report.dims["length"].failed == ((77, 77),)


def test_a_failure_when_nothing_is_detected_names_the_node_that_found_nothing(tmp_path):
    text = """g (float[1, length] x) => (int64[1] best) {
        scores = Squeeze(x, $[0])
        confident = Greater(scores, $0.5)
        [select] kept = Compress(scores, confident)
        [squash] shares = Sigmoid(kept)
        [best] top, best = TopK(shares, $[1])
    }"""
    tried = try_model(tmp_path, text, dims={"length": "32..64"})
    failure = tried.failure
    assert (failure.node, failure.origin, failure.diagnosis.accept) == ("best", "select", None)
    assert failure.diagnosis.headline.startswith("the model fails when nothing is detected")
    assert failure.diagnosis.cause == "Compress 'select' finds nothing and gives [0]"
    assert tried.report.dims["length"].failed == ()


def test_later_blockers_are_listed_and_their_fixes_together_cure_the_model(tmp_path):
    text = """g (float[batch, 6, 4] x) => (float[batch, 24] y) {
        [split] heads = Reshape(x, $[1, 6, 2, 2])
        mixed = Softmax(heads)
        [merge] y = Reshape(mixed, $[1, 24])
    }"""
    diagnosis = try_model(tmp_path, text, max_cases=50).failure.diagnosis
    assert diagnosis.fix == "Reshape 'split': [1, 6, 2, 2] becomes [-1, 6, 2, 2]"
    assert diagnosis.fix_command.startswith("shapefuzz fix ")
    [later] = diagnosis.then
    assert later.startswith("Reshape 'merge'")
    assert later.endswith("becomes [-1, 24]")
    try_model(tmp_path, text.replace("$[1,", "$[-1,"), max_cases=50).assert_quiet()


def test_the_source_line_is_shown_without_its_folders(tmp_path):
    model = build(BAKED_BATCH)
    model.graph.node[3].metadata_props.add(
        key="pkg.torch.onnx.stack_trace",
        value='File "/home/ada/nets/classifier.py", line 42, in forward\n    x = x.view(1, -1)\n'
        'File "/opt/site-packages/torch/_tensor.py", line 7, in view\n    return view(self)',
    )
    assert try_model(tmp_path, model, max_cases=40).failure.diagnosis.source == "classifier.py:42  x = x.view(1, -1)"


def test_torchscripts_source_line_is_read_from_the_doc_string():
    node = build(BAKED_BATCH).graph.node[0]
    assert source_line(node) is None
    node.doc_string = "C:\\env\\torch\\nn\\conv.py(456): _conv_forward\nC:\\work\\net.py(12): forward\n"
    assert source_line(node) == "net.py:12"


def test_the_shortest_search_has_the_proved_limit(tmp_path):
    diagnosis = try_model(tmp_path, POSITION_TABLE, min_dim=1, max_cases=1).failure.diagnosis
    assert (diagnosis.headline, diagnosis.accept) == ("the model fails when length is over 50", "--dim length=1..50")
