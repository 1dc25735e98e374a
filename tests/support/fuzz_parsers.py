"""Fuzzes the project's own parsers with atheris. A clear error is the only failure allowed.

    python tests/support/fuzz_parsers.py --runs 1000000 --seconds 60 [PARSER...]

An input that breaks a parser is written to the working directory as PARSER-crash-HASH.
"""

import argparse
import base64
import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import atheris
import numpy as np
import onnx
import onnx.parser
import soundfile
from onnx import numpy_helper
from PIL import Image

with atheris.instrument_imports(include=["hypothesis_onnx", "shapefuzz"], enable_loader_override=False):
    from hypothesis_onnx.errors import InputError
    from hypothesis_onnx.inputs.inference import infer_space
    from hypothesis_onnx.inputs.overrides import Overrides, apply_dims, apply_values, apply_where
    from hypothesis_onnx.inputs.samples import read_samples
    from hypothesis_onnx.model.configs import read_config
    from hypothesis_onnx.model.declared_ranges import METADATA_KEY, read_declared_ranges
    from hypothesis_onnx.model.graph import Graph
    from hypothesis_onnx.model.loading import parse_model, read_model
    from hypothesis_onnx.model.naming import normalise
    from hypothesis_onnx.model.signature import Port
    from hypothesis_onnx.model.skimming import SMALLEST_LEFT_ON_DISK
    from hypothesis_onnx.model.weights import check_external_data
    from hypothesis_onnx.shapes.parsing import parse_condition, parse_size
    from hypothesis_onnx.shapes.sizes import evaluate, variable, variables
    from shapefuzz.core import quantities, targets
    from shapefuzz.store.record import parse_case

from shapefuzz.commands.smoke import smoke_search
from shapefuzz.commands.testing import run_model
from shapefuzz.core.settings import Settings

with atheris.instrument_imports(include=["shapefuzz"], enable_loader_override=False):
    from shapefuzz.config.document import parse_config
    from shapefuzz.config.keys import parse_checks

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
DECODER = b"""<ir_version: 9, opset_import: ["" : 18]>
g (int64[batch, new] ids, bool[batch, total] mask, float[batch, past, 2] cache, seq(float[2]) extra, string[1] tag)
=> (float[batch, length, 2] y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}, int64[1] last = {2}, int64[3] same = {0, -1, 2}>
{
  embedded = Gather (table, ids)
  joined = Concat <axis = 1> (cache, embedded)
  open = Cast <to = 1> (mask)
  column = Unsqueeze (open, last)
  masked = Mul (joined, column)
  any = ReduceMax <keepdims = 0> (open)
  flag = Cast <to = 9> (any)
  y = If (flag) <
    then_branch = a () => (float[batch, length, 2] p) { p = Reshape (masked, same) },
    else_branch = b () => (float[batch, length, 2] q) { q = Slice (masked, last, last) }
  >
}"""
CONFIG = b"""format = 1
time = "90s"
memory = "4G"
crashes = "out/crashes"
checks = ["error", "crash"]
[models."a/model.onnx"]
strict = true
atol = 1e-3
seed = 3
where = ["past + new <= 448"]
samples = ["real.npz"]
compare = "litert:model.tflite"
dims = { batch = "1..32", total = "past+new", "x:0" = [1, 8] }
values = { sr = [8000, 16000], speed = 1.0 }
[models."a/model.onnx".known]
error-Gather-3f9a1c = "accepted"
"""
SAMPLE_SUFFIXES = (".npy", ".npz", ".pb", ".json", ".png", ".wav")
# Changing bytes at random seldom turns one well-formed value into another.
ODD_VALUES = (None, True, -1, 0.5, 10**30, float("nan"), "", "\0", "\ud800", "litert", [], [[]], [None], {}, {"": None})
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
MOST_ELEMENTS = 10_000


def checked_space(model, path):
    check_external_data(model, path)
    normalise(model, str(path))
    return infer_space(Graph(model), Overrides(), str(path))


def use(space):
    """What a parser accepts must also be usable."""
    recipe = space.recipe({})
    if all(
        np.prod([max(1, size) for size in shape], dtype=object) <= MOST_ELEMENTS
        for shape in space.shapes(recipe).values()
    ):
        space.feed(recipe)


def text_of(data):
    return data.decode(errors="surrogateescape")  # as the command line arrives


def pairs_of(data):
    return {name: spec for name, _, spec in (line.rpartition("=") for line in text_of(data).splitlines())}


def decoder_space():
    return checked_space(parse_model(DECODER, Path("decoder.onnxtxt")), Path("decoder.onnxtxt"))


# Each of these yields its seed inputs first, and last the function that takes one input.


def dims(folder):
    yield from (
        b"batch=1..32\nnew=1,8",
        b"new=1..8,192\npast=<=1 2",
        b"past=32..1024:32",
        b"total=past+new\nids:0=1..",
        b"cache:-2=(2*new-1)//3%4",
    )
    space = decoder_space()

    def parse(data):
        stated = Overrides(dims=pairs_of(data))
        changed = apply_where(apply_dims(space, stated.dims, "model"), stated, "model")
        changed.shapes(changed.recipe({}))

    yield parse


def where(folder):
    yield from (b"past + new <= 448", b"(h // 16) * (x:0 // 16) == 196 or not h % 2", b"1 <= min(h, -new) < 1,024")
    yield from (b"h not in (1, 8) and max(past, 3) % (new - 1) != 0", b"past + 1 >= h * h")
    sizes = {"past": 0, "new": 1, "h": 32, "x:0": 7, "past + 1": 5}
    spellings = {name: variable(name) for name in sizes}

    def parse(data):
        try:
            condition = parse_condition(text_of(data), spellings)
        except ValueError as error:
            assert str(error).endswith((".", "?")), f"this is Python's own message: {error}"
        else:
            assert condition.text()
            assert condition.holds(sizes) != (~condition).holds(sizes)

    yield parse


def formulas(folder):
    yield from (
        b"past + new",
        b"floor(h/2 - 1/2) + 1",
        b"t + (PythonMod(-t, 8))",
        b"Max(1, (s77//4)**2)",
        b"batch-size",
    )

    def parse(data):
        size = parse_size(text_of(data))
        if size is not None:
            evaluate(size, dict.fromkeys(variables(size), 7))

    yield parse


def ranges(folder):
    yield from (
        b"{batch: VR[1, 8], new: VR[2, 128], total: VR[0, int_oo], past: VR[3, 500]}",
        b"{s23: VR[1, 8], s27: VR[2, 64], 4*s39 - 1: VR[7, 255], s81: VR[0, 9], s39: VR[2, 64], u0: VR[-int_oo, 9]}",
    )
    model = parse_model(DECODER, Path("decoder.onnxtxt"))
    normalise(model, "model")
    entry, graph = model.graph.metadata_props.add(key=METADATA_KEY), Graph(model)

    def parse(data):
        entry.value = data.decode(errors="replace")
        declared = read_declared_ranges(model)
        if declared.axes:
            use(infer_space(graph, Overrides(declared=declared), "model"))

    yield parse


def model_configs(folder):
    yield b'{"max_position_embeddings": 64, "vocab_size": 3, "rope_parameters": {}, "vision_config": {"image_size": 8}}'
    yield b'{"model": {"context_length": 64, "decoder": {"filename": "model.onnx"}}}'

    def parse(data):
        for name in ("config.json", "genai_config.json"):
            (folder / name).write_bytes(data)
        read_config(folder / "model.onnx")

    yield parse


def values(folder):
    yield from (b"ids=0..99", b"ids=8000,16000", b"cache=-1.5..1e3", b"mask=true", b"tag=a,b\nextra=1.0")
    space = decoder_space()
    yield lambda data: use(apply_values(space, pairs_of(data), "model"))


def words(folder):
    yield from (
        b"cuda:device_id=1,use_tf32=0",
        b"litert:a.tflite",
        b"XExecutionProvider",
        b"1.5h",
        b"4GiB",
        b"error,hang",
    )
    parsers = (targets.parse_target, quantities.parse_duration, quantities.parse_bytes)

    def parse(data):
        for parser in (*parsers, lambda text: parse_checks([text])):
            try:
                str(parser(text_of(data)))
            except ValueError as error:
                assert str(error).endswith((".", "?")), f"this is Python's own message: {error}"

    yield parse


def config(folder):
    yield from (CONFIG, b'[tool.shapefuzz]\njobs = 2\n[tool.shapefuzz.models."*.onnx"]\nmin-dim = 1\nrelax = "x:0"\n')
    yield lambda data: parse_config(data, Path("pyproject.toml" if b"tool" in data else "shapefuzz.toml"))


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def cases(folder):
    settings = Settings(max_cases=20, crashes=folder, project=folder)
    report = run_model(EXAMPLES / "baked_batch.onnxtxt", settings, smoke_search, lambda event: None, threading.Event())
    record = Path(report.failures[0].case, "case.json").read_bytes()
    yield from (record, b"\0\0", b"\x20\x05\x30\x09")

    def parse(data):
        if not data.startswith(b"{"):
            places = list(places_in(document := json.loads(record)))
            for place, odd in zip(data[:8:2], data[1:8:2], strict=False):
                holder, key = places[place % len(places)]
                holder[key] = ODD_VALUES[odd % len(ODD_VALUES)]
            data = json.dumps(document).encode()
        parse_case(data, folder)

    yield parse


def samples(folder):
    ids, single, archive = np.arange(2).reshape(1, 2), io.BytesIO(), io.BytesIO()
    np.save(single, ids)
    np.savez(archive, ids=ids, tag=np.array(["a"]))
    encoded = {"polygraphy_class": "LazyArray", "values": {"array": base64.b64encode(single.getvalue()).decode()}}
    listed = json.dumps([{"ids": encoded, "mask": [[True]], "extra": [[1, 2]], "tag": ["a"]}]).encode()
    Image.new("P", (9, 8)).save(picture := io.BytesIO(), "PNG")
    soundfile.write(sound := io.BytesIO(), np.zeros(8), 8000, format="WAV")
    contents = (single.getvalue(), archive.getvalue(), numpy_helper.from_array(ids, "ids").SerializeToString(), listed)
    contents += (picture.getvalue(), sound.getvalue())
    yield from (bytes([index]) + content for index, content in enumerate(contents))
    inputs = (*decoder_space().inputs, Port("image", onnx.TensorProto.FLOAT, (1, 3, 8, 8)))

    def parse(data):
        path = folder / f"sample{SAMPLE_SUFFIXES[sum(data[:1]) % len(SAMPLE_SUFFIXES)]}"
        path.write_bytes(data[1:])
        read_samples([path], inputs)

    yield parse


def model_texts():
    return [DECODER, *(path.read_bytes() for path in sorted(EXAMPLES.glob("*.onnxtxt")))]


def texts(folder):
    yield from model_texts()
    yield lambda data: use(checked_space(parse_model(data, path := folder / "model.onnxtxt"), path))


def models(folder):
    yield from (onnx.parser.parse_model(text.decode()).SerializeToString() for text in model_texts())
    heavy = onnx.parser.parse_model(DECODER.decode())
    heavy.graph.initializer.append(numpy_helper.from_array(np.zeros(SMALLEST_LEFT_ON_DISK, np.uint8), "large"))
    yield heavy.SerializeToString()

    def parse(data):
        (path := folder / "model.onnx").write_bytes(data)
        use(checked_space(read_model(path, light=True), path))

    yield parse


def graphs(folder):
    """Well-formed files whose graphs are wrong: other operators, other operands, other signatures."""
    originals = [onnx.parser.parse_model(text.decode()).SerializeToString() for text in model_texts()]
    yield from (bytes([index, 0, index, 40 * index % 256]) for index in range(len(originals)))

    def parse(data):
        model = onnx.ModelProto.FromString(originals[sum(data[:1]) % len(originals)])
        for edit, place, number in zip(data[1:25:3], data[2:25:3], data[3:25:3], strict=False):
            _edit(model.graph, edit, place, number)
        use(checked_space(model, folder / "model.onnx"))

    yield parse


def _edit(graph, edit, place, number):
    def pick(items, index):
        return items[index % len(items)]

    node, weight = pick(graph.node, place), pick(graph.initializer, place)
    tensor = pick([value.type.tensor_type for value in graph.input if value.type.HasField("tensor_type")], place)
    names = ["", *(value.name for value in (*graph.input, *graph.initializer)), *(n.output[0] for n in graph.node)]
    match edit % 9:
        case 0:
            node.op_type = pick(OPERATORS, number)
        case 1:
            del node.input[number % 3 :]
        case 2:
            node.input.insert(number % 3, pick(names, number // 3))
        case 3:
            name = pick(["axis", "axes", "perm", "group", "to", "transB"], number)
            value = pick([-9, 0, 9, [], [9], "a", 0.5], number // 6)
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.insert(0, onnx.helper.make_attribute(name, value, attr_type=kind))
        case 4:
            tensor.elem_type = number % 30
        case 5:
            del tensor.shape.dim[number % 4 :]
        case 6:
            tensor.shape.dim.add(dim_param=pick(["batch", "2*h", "past+new", "batch-9", "h//0", "", "h**9"], number))
        case 7:
            weight.dims[:] = pick([[], [0], [-1], [2**40], [1, *weight.dims]], number)
        case 8:
            weight.data_type = number % 30


OF_TEXT = (dims, where, formulas, ranges, values, words)
OF_FILES = (config, model_configs, cases, samples, texts, models, graphs)
PARSERS = {make.__name__: make for make in (*OF_TEXT, *OF_FILES)}
if onnx.__version__.startswith("1.19."):  # its own shape inference crashes on a Conv whose input lacks axes
    del PARSERS["graphs"]


def fuzz(name, folder, flags):
    *seeds, parse = PARSERS[name](folder)
    (corpus := folder / "corpus").mkdir()
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)

    def test_one(data):
        with contextlib.suppress(InputError):
            parse(data)

    warnings.simplefilter("ignore")
    atheris.Setup([name, str(corpus), f"-artifact_prefix={name}-", *flags], test_one)
    atheris.Fuzz()


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("parsers", nargs="*", default=list(PARSERS), metavar="PARSER", help=", ".join(PARSERS))
    arguments.add_argument("--runs", type=int, default=300, help="inputs for each parser")
    arguments.add_argument("--seconds", type=int, default=0, help="end each parser's turn after this long")
    arguments.add_argument("--seed", type=int, default=1)
    given = arguments.parse_args()
    flags = [f"-runs={given.runs}", f"-max_total_time={given.seconds}", f"-seed={given.seed}", "-timeout=60"]
    broken = []
    for name in given.parsers:
        folder = tempfile.mkdtemp()
        if not (child := os.fork()):  # atheris ends its process, and a fork saves importing again
            fuzz(name, Path(folder), [*flags, "-verbosity=0", "-print_final_stats=1", "-reload=0"])
        broken += [name] * bool(os.waitpid(child, 0)[1])
        shutil.rmtree(folder)
        print(f"{name}: {'BROKEN' if name in broken else 'ok'}", flush=True)
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
