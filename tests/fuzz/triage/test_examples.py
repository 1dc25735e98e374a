"""The example of a finding is an ordinary input, whose failure explains the limit in the headline."""

from support.trying import try_model


def leader_of(folder, text):
    tried = try_model(folder, text, min_dim=1, checks={"error"}, max_cases=40, reduce_time=0)
    (leader,) = [failure for failure in tried.report.failures if failure.same_cause_as is None]
    return leader


def test_a_size_that_fails_only_after_a_broadcast_gives_way_to_the_edge(tmp_path):
    text = """g (float[1, n] x) => (y) {
        modes = Slice(x, $[0], $[6], $[1])
        [weigh] weighed = Mul(modes, $(1, 6))
        sizes = Shape(modes)
        [late] y = Reshape(weighed, sizes)
    }"""
    leader = leader_of(tmp_path, text)
    assert (leader.node, leader.shapes["x"]) == ("weigh", (1, 5))


def test_a_dim_with_no_part_in_the_limit_is_at_its_least(tmp_path):
    text = """g (float[batch, n] x) => (y) {
        [cut] blocks = Reshape(x, $[-1, 4])
        batch = Shape <end = 1> (x)
        target = Concat <axis = 0> (batch, $[-1, 4])
        [regroup] y = Reshape(blocks, target)
    }"""
    leader = leader_of(tmp_path, text)
    assert (leader.node, leader.shapes["x"][0]) == ("cut", 1)


def test_a_stride_at_the_edge_does_not_take_the_place_of_the_constant_that_pins_the_size(tmp_path):
    text = """g (float[1, 1, n] x) => (y) {
        half = MaxPool <kernel_shape = [2], strides = [2]> (x)
        twice = Concat <axis = 2> (half, half)
        [skip] both = Add(x, twice)
        [place] y = Mul(both, $(16,))
    }"""
    assert leader_of(tmp_path, text).node == "place"


def test_a_size_at_which_the_node_gets_nothing_gives_way_to_the_edge(tmp_path):
    text = "g (float[1, n] x) => (y) { inner = Slice(x, $[1], $[-1], $[1])  y, places = TopK(inner, $[3]) }"
    leader = leader_of(tmp_path, text)
    assert leader.shapes["x"] == (1, 4)
    assert leader.diagnosis.cause.endswith("asks for the best 3 of only 2")
