"""The case of a link that does not fit: the files up to the link, and the input that refuses what they return."""

import json
import math
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.signature import fed_ports
from shapefuzz.core.paths import relative
from shapefuzz.core.pipelines import Misfit
from shapefuzz.core.results import Finding
from shapefuzz.core.settings import Settings
from shapefuzz.model import surgery
from shapefuzz.model.saving import save_model
from shapefuzz.model.variant import Variant
from shapefuzz.pipelines.cases import Refusing, Stage, split_into_stages, write_stages
from shapefuzz.pipelines.layout import call_label
from shapefuzz.pipelines.working import JoinedModel
from shapefuzz.reduce.reducer import MOST_CASE_BYTES
from shapefuzz.store.documents import render
from shapefuzz.store.feeds import write_feed
from shapefuzz.store.record import CASE_FORMAT, RECORD
from shapefuzz.store.writer import put_in_place
from shapefuzz.version import __version__

MISFIT_KIND = "interface"
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_BYTES = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with a node that makes ones in place of each weight, and without the exporter's notes."""
    blank = surgery.with_outputs(model, [value.name for value in model.graph.output])
    for graph in list(graphs_in(blank.graph)):
        for node in graph.node:
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
    kept, makers = [], []
    for tensor in blank.graph.initializer:
        if tensor.data_type not in (*_FLOATS, *_BYTES) or math.prod(tensor.dims) == 1:
            kept.append(tensor)
            continue
        one = numpy_helper.from_array(np.ones(1, helper.tensor_dtype_to_np_dtype(tensor.data_type)))
        kept.append(numpy_helper.from_array(np.array(tensor.dims, np.int64), f"{tensor.name}/shape"))
        makers.append(helper.make_node("ConstantOfShape", [kept[-1].name], [tensor.name], tensor.name, value=one))
    surgery.refill(blank.graph.initializer, kept)
    surgery.refill(blank.graph.node, [*makers, *blank.graph.node])
    return blank


@dataclass(frozen=True)
class MisfitCase:
    """What is saved for a `misfit` between two files of a pipeline.

    `source` is the joined graph up to the link. On `feed`, which `recipe` makes, it returns the value that the next
    file refuses. `has_weights` says whether the saved graph keeps the user's weights.
    """

    finding: Finding
    misfit: Misfit
    source: Variant
    # The source's graph as it is saved.
    model: onnx.ModelProto
    has_weights: bool
    recipe: Recipe
    feed: Feed
    settings: Settings

    def save(self, folder: Path, targets: str) -> int:
        """Write the case into a folder, and return the size of its graph in bytes. Raises OSError."""
        put_in_place(folder, lambda draft: self._write(draft, targets))
        return (folder / "model.onnx").stat().st_size

    def _write(self, folder: Path, targets: str) -> None:
        """Write all files of the case: the graph, its input, the separate stages, case.json, repro.py and README.md."""
        working = self.source.working
        assert isinstance(working, JoinedModel)
        save_model(self.model, working, folder / "model.onnx", MOST_CASE_BYTES)
        write_feed(folder / "test_data_set_0", fed_ports(self.model.graph), self.feed)
        write_feed(folder / "original", self.source.inputs, self.feed)
        stages = [*split_into_stages(self.model, working), self._refusing_stage()]
        pipeline = write_stages(folder, stages, self.model, working, most_bytes=math.inf)
        target = self.misfit.link.target
        pipeline["refusing"] = msgspec.to_builtins(Refusing(target.file, self.misfit.taken))
        record = self._record(folder, targets, pipeline)
        files = {
            RECORD: json.dumps(record, indent=1) + "\n",
            "repro.py": render("misfit/repro.py.j2", kind=MISFIT_KIND, record=record),
            "README.md": render("misfit/README.md.j2", finding=self.finding, record=record),
        }
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")

    def _refusing_stage(self) -> Stage:
        """Return a model of one Identity in place of the file that refuses the value. Only its input's type matters."""
        taken = self.misfit.taken
        result = f"{taken.name}/copy"
        graph = helper.make_graph(
            [helper.make_node("Identity", [taken.name], [result])],
            "refusing",
            [helper.make_tensor_value_info(taken.name, taken.element_type, taken.shape)],
            [helper.make_tensor_value_info(result, taken.element_type, taken.shape)],
        )
        model = helper.make_model(graph, ir_version=self.model.ir_version, opset_imports=self.model.opset_import)
        label = call_label(self.misfit.link.target.file, "input")
        return Stage(label, model, {taken.name: self.model.graph.output[0].name}, {result: result})

    def _record(self, folder: Path, targets: str, pipeline: dict[str, Any]) -> dict[str, Any]:
        """Return the content of case.json, which docs/formats.md describes."""
        finding, settings, working = self.finding, self.settings, self.source.working
        facts = {name: getattr(finding, name) for name in ("id", "kind", "severity", "branch", "message", "shapes")}
        nodes, size = surgery.node_count(self.model), (folder / "model.onnx").stat().st_size
        return {
            "format": CASE_FORMAT,
            "finding": facts | {"node": None, "headline": finding.diagnosis.headline, "causes": []},
            "recipe": self.recipe.to_json(),
            "model": {"path": relative(working.path, folder), "sha256": working.digest},
            "target": settings.target.to_json(),
            "relax": [],
            "timeout": settings.timeout,
            "memory": settings.memory,
            "custom_ops": [relative(library, folder) for library in settings.custom_ops],
            "reduced": {
                "nodes": nodes,
                "bytes": size,
                "minimal": False,
                "complexity": [nodes, 0, size],
                "semantics": {},
                "has_weights": self.has_weights,
                "original_holds_sample": self.recipe.uses_sample,
            },
            "pipeline": pipeline,
            "versions": {
                "runtime": targets,
                "onnx": onnx.__version__,
                "numpy": np.__version__,
                "python": platform.python_version(),
                "shapefuzz": __version__,
            },
        }
