"""`shapefuzz profile`, on models whose memory can be worked out by hand."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from support.building import save
from support.command_line import ROOT, command, refusal

MIB = 2**20
# Each sample holds a table of length by length floats, and then its Softmax.
ATTENTION = """
g (float[batch, length, 2] x) => (float[batch, length, 2] y) {
  keys = Transpose <perm = [0, 2, 1]> (x)
  [score] scores = MatMul (x, keys)
  weights = Softmax (scores)
  y = MatMul (weights, x)
}"""
WITH_A_CACHE = """
g (float[batch, past, 2] cache, float[batch, new, 2] x, float[batch, total, 1] mask) => (float[batch, total, 3] y)
<int64 one = {1}, int64 start = {0}, int64[2] size = {200, 2}> {
  both = Concat <axis = 1> (cache, x)
  shape = Shape (both)
  total = Gather (shape, one)
  steps = Range (start, total, one)
  table = ConstantOfShape (size)
  positions = Gather (table, steps)
  placed = Add (both, positions)
  y = Concat <axis = 2> (placed, mask)
}"""
# The fields of Triton's ModelConfig that are written, with the names and types that its schema gives them.
TRITON = """
name: "triton" syntax: "proto3"
enum_type { name: "Type" value { name: "TYPE_INVALID" number: 0 } value { name: "TYPE_INT64" number: 9 }
            value { name: "TYPE_FP32" number: 11 } }
message_type { name: "Batching" }
message_type { name: "Reshape" field { name: "shape" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Port"
  field { name: "name" number: 1 type: TYPE_STRING } field { name: "data_type" number: 2 type_name: "Type" }
  field { name: "dims" number: 4 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "reshape" number: 5 type_name: "Reshape" } }
message_type { name: "Config"
  field { name: "backend" number: 17 type: TYPE_STRING } field { name: "max_batch_size" number: 4 type: TYPE_INT32 }
  field { name: "input" number: 5 type_name: "Port" label: LABEL_REPEATED }
  field { name: "output" number: 6 type_name: "Port" label: LABEL_REPEATED }
  field { name: "dynamic_batching" number: 11 type_name: "Batching" } }
"""


def profile(graph, *words):
    save(Path("model.onnx"), graph)
    ran = command("profile", "model.onnx", *words, "--report-json", "profile.json")
    assert ran.status == 0
    return json.loads(Path("profile.json").read_text())["profile"], ran.out


def triton(made):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(TRITON, descriptor_pb2.FileDescriptorProto()))
    return text_format.Parse(made["triton"], message_factory.GetMessageClass(pool.FindMessageTypeByName("Config"))())


def test_the_largest_batch_fits_and_the_next_does_not():
    made, said = profile(ATTENTION, "--dim", "length=1024", "--memory", "100M")
    batch = made["dims"]["batch"]
    assert list(made["dims"]) == ["batch"]
    # The tables take 8 MiB for each sample, and the runtime holds them at most twice.
    assert 6 <= batch["largest"] <= 12
    assert (batch["bound"], batch["too_large"], batch["growth"]) == ("memory", batch["largest"] + 1, None)
    (cost,) = [cost for cost in batch["costs"] if cost["size"] == batch["largest"]]
    assert cost["measured"] and 80 * MIB < cost["memory"] <= 100 * MIB
    last = batch["costs"][-1]
    assert not last["measured"]
    assert last["memory"] / last["size"] == pytest.approx(cost["memory"] / cost["size"], rel=0.2)
    assert f"batch {batch['largest']} ran; {batch['too_large']} does not fit in 100 MiB" in said
    config = triton(made)
    assert config.max_batch_size == batch["largest"]
    assert config.HasField("dynamic_batching")
    assert list(config.input[0].dims) == [-1, 2]


def test_growth_with_the_square_has_its_node_and_the_page_plots_it():
    made, said = profile(ATTENTION.replace("length", '"<i>"'), "--memory", "40M", "--report-html", "page.html")
    growth = made["dims"]["<i>"]["growth"]
    assert (growth["power"], growth["node"]) == (2, "score")
    assert "the square of <i>: MatMul 'score'" in said
    page = Path("page.html").read_text()
    assert "<i>" not in page
    assert len(re.findall(r'aria-label="(Time|Memory in MiB) by', page)) == 4
    assert 'fill="var(--card)"/>' in page and 'fill="var(--pass)"/>' in page


def test_the_shapes_keep_the_ties_and_stay_inside_the_envelope():
    made, _ = profile(WITH_A_CACHE, "--dim", "batch=1..4")
    corners = [made["serving"]["shapes"][corner] for corner in ("min", "opt", "max")]
    for shapes in corners:
        assert shapes["cache"][1] + shapes["x"][1] == shapes["mask"][1] <= 200
    for name in ("cache", "x", "mask"):
        assert all(list(sizes) == sorted(sizes) for sizes in zip(*(shapes[name] for shapes in corners), strict=True))
    assert (corners[-1]["mask"], made["serving"]["condition"]) == ([4, 200, 1], "past + new <= 200")
    assert {label: dim["bound"] for label, dim in made["dims"].items()} == {
        "batch": "range",
        "past": "graph",
        "new": "graph",
    }
    spec = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in corners[-1].items())
    assert shlex.split(made["trtexec"])[-1] == f"--maxShapes={spec}"
    assert ast.literal_eval(made["onnxruntime"])[1]["trt_profile_max_shapes"] == spec


@pytest.mark.parametrize(
    ("graph", "why"),
    [
        (
            "(float[batch, 3] x) => (float[batch, 3] y) { [mix] y = Softmax <axis = 0> (x) }",
            "affect each other, in 'mix'",
        ),
        ("(float[batch, 3] x) => (float[3, batch] y) { y = Transpose (x) }", "not the first axis"),
        ("(float[batch, 3] x, float k) => (float[batch, 3] y) { y = Mul (x, k) }", "not the first axis"),
        (
            "(float[batch, 3] x) => (float[n, 2] y) <int64[2] s = {-1, 2}> { y = Reshape (x, s) }",
            "not every batch size",
        ),
        ("(float[1, 3] x) => (float[1, 3] y) { y = Neg (x) }", "no dynamic dim is known to be a batch"),
    ],
)
def test_requests_are_batched_only_where_that_is_safe(graph, why):
    made, _ = profile(f"g {graph}", *["--dim", "batch=1..8"] * ("batch" in graph))
    config = triton(made)
    assert config.max_batch_size == 0
    assert not config.HasField("dynamic_batching")
    assert why in made["triton"]
    assert len(config.input[0].dims) == 2 and all(port.dims for port in config.input)


def test_a_batch_that_the_memory_leaves_no_room_for_says_so():
    made, _ = profile(ATTENTION, "--dim", "length=2048", "--memory", "55M")
    assert (made["serving"]["max_batch"], made["serving"]["no_batching"]) == (0, "no room")


def test_each_syntax_quotes_a_name_or_says_that_it_cannot():
    graph = r'g (float[batch] "in:\"0") => (int64[batch] y) { y = Cast <to = 7> ("in:\"0") }'
    made, said = profile(graph, "--dim", "batch=1..8")
    assert shlex.split(made["trtexec"])[-1] == "--maxShapes='in:\"0':8"
    assert made["onnxruntime"] is None and "cannot hold the name" in said
    (port,) = triton(made).input
    assert port.name == 'in:"0'
    assert list(port.dims) == [1]
    assert port.HasField("reshape")


@pytest.mark.parametrize(
    ("graph", "words", "said"),
    [
        (ATTENTION, ["--dim", "length=300000", "--memory", "1M"], "--memory"),
        (ATTENTION.replace("Softmax", "NoSuchOperator"), [], "NoSuchOperator"),
        (ATTENTION, ["--target", "litert:model.tflite"], "no symbolic shapes"),
    ],
    ids=["memory", "load", "target"],
)
def test_what_cannot_be_measured_is_refused(graph, words, said):
    assert said in refusal("profile", save(Path("model.onnx"), graph), *words)


def test_the_commands_of_the_manual():
    save(Path("model.onnx"), ATTENTION.replace("length", "sequence"))
    lines = re.findall(r"```sh\nshapefuzz (.*)", (ROOT / "docs/profile.md").read_text())
    assert [command(*line.split(), "--memory", "20M").status for line in lines] == [0, 0]
