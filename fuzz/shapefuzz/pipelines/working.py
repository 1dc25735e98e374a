"""Opens a pipeline as one model, so that the engine can test it like any other."""

import contextlib
import dataclasses
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from hypothesis_onnx.analysis import Edge
from hypothesis_onnx.model.declared_ranges import METADATA_KEY, DeclaredRange, read_declared_ranges
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.weights import extent_of, is_external, set_extent, tensors_in
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.core.paths import relative
from shapefuzz.core.pipelines import Link, Pipeline
from shapefuzz.core.scratch import scratch_folder
from shapefuzz.core.settings import Settings
from shapefuzz.model.executor import open_executor
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import WorkingModel, open_model
from shapefuzz.pipelines.joining import join
from shapefuzz.pipelines.layout import Generation, Layout, joined_name, output_name, split_name
from shapefuzz.pipelines.parts import LEAST_OPSET, in_opset, opset_of
from shapefuzz.pipelines.sharing import share_equal_weights
from shapefuzz.reports import pipelines as words


@dataclass
class JoinedModel(WorkingModel):
    """The working copy of a pipeline. Its `path` is the folder, and it tells each node by its own name and file."""

    layout: Layout = field(default_factory=Layout)
    # The files that it was made from. A case's reduced graph is its own only part.
    parts: Mapping[str, WorkingModel] = field(default_factory=dict)
    # For each node of a file, the file and the name that it has there.
    origins: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The first value that passes along each link.
    passed: Mapping[Link, str] = field(default_factory=dict)

    def file_of(self, node: str) -> str | None:
        """Return the file whose call a node belongs to, if it belongs to one.

        A saved graph has the user's names for its nodes, so there only a node's output shows its call.
        """
        outputs = self.graph.nodes[node].output if node in self.graph.nodes else ()
        labels = [split_name(name).label for name in (node, *outputs)]
        return next((self.layout.calls[label] for label in labels if label in self.layout.calls), None)

    def user_name(self, node: str) -> str:
        """Return a node's name in its own file. A node that was added for the caller only loses its call's label."""
        if node in self.origins:
            file, own = self.origins[node]
            return self.parts[file].user_name(own)
        label, own = split_name(node)
        return own if label in self.layout.calls else node

    def describe(self, node: str) -> str:
        """Name a node for a report, with its file. One that was added for the caller is named by what it does."""
        file = self.file_of(node)
        if file and node in self.layout.caller_nodes:
            return words.caller_node(self.layout.caller_nodes[node], file)
        return words.in_file(super().describe(node), file)

    def branch_of(self, node: str) -> str | None:
        """Return a node's file, followed by the subgraphs around it, as in `decoder.onnx/If_0/then_branch`.

        With the file, nodes of one name in two files have findings with different ids.
        """
        file, own = self.origins.get(node, (self.file_of(node), ""))
        inside = self.parts[file].branch_of(own) if file and own in self.parts[file].graph.nodes else None
        return f"{file}/{inside}" if inside else file

    def require_unchanged(self) -> None:
        for part in self.parts.values():
            part.require_unchanged()

    def start_digest(self) -> None:
        for part in self.parts.values():
            part.start_digest()

    @property
    def digest(self) -> str:
        """SHA-256 of the files' own digests, in the order in which they run."""
        return hashlib.sha256("".join(part.digest for part in self.parts.values()).encode()).hexdigest()


def generations_of(variant: Variant) -> list[Generation]:
    working = variant.working
    return working.layout.generations if isinstance(working, JoinedModel) else []


def step_outputs(variant: Variant) -> set[str]:
    """The outputs that are there only to hold a cached step against the first decoder."""
    outputs: set[str] = set()
    for generation in generations_of(variant):
        for label in (generation.whole, *generation.steps):
            outputs.update(joined_name(label, name) for name in generation.results)
    return outputs


def outputs_for_checks(variant: Variant) -> set[str]:
    """The outputs that no file has: those of the steps, and those that hold lengths against frames."""
    working = variant.working
    nodes = working.layout.caller_nodes if isinstance(working, JoinedModel) else {}
    return step_outputs(variant) | {output_name(name) for name in nodes}


def is_callers(variant: Variant, node: str) -> bool:
    """Whether a node is in no file, and does what the caller of a pipeline would do."""
    return isinstance(variant.working, JoinedModel) and node in variant.working.layout.caller_nodes


def own_edges(variant: Variant, edges: Iterable[Edge]) -> list[Edge]:
    """Return the edges, the sizes at which a node's behaviour changes, that are worth cases of their own.

    Those of the caller's nodes are not the model's, and those of a loop's earlier calls repeat the others a token
    further on.
    """
    repeats = {label for generation in generations_of(variant) for label in (generation.prefix, *generation.steps[:-1])}
    return [edge for edge in edges if not is_callers(variant, edge.node) and split_name(edge.node).label not in repeats]


@contextlib.contextmanager
def open_pipeline(pipeline: Pipeline, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """Yield the joined model with its workers, which end with the block."""
    with scratch_folder() as scratch, open_executor(settings, stop) as executor:
        working = _joined_model(pipeline, scratch)
        yield Variant(working.graph.model, working, executor, Semantics())


@contextlib.contextmanager
def open_reduced(path: Path, layout: Layout, settings: Settings, stop: threading.Event) -> Iterator[Variant]:
    """Yield the joined graph of a saved case."""
    with scratch_folder() as scratch, open_executor(settings, stop) as executor:
        saved = open_model(path, scratch)
        working = _as_joined(saved, layout=layout, parts=dict.fromkeys(layout.calls.values(), saved))
        yield Variant(working.graph.model, working, executor, Semantics())


def _as_joined(like: WorkingModel, **changes: Any) -> JoinedModel:
    fields = {each.name: getattr(like, each.name) for each in dataclasses.fields(like)}
    return JoinedModel(**(fields | changes))


def _joined_model(pipeline: Pipeline, scratch: Path) -> JoinedModel:
    """Open each file of a pipeline, and join them into one working copy."""
    parts = {}
    for place, (file, path) in enumerate(zip(pipeline.files, pipeline.paths, strict=True)):
        (scratch / str(place)).mkdir()
        parts[file] = open_model(path, scratch / str(place))
    # The weights stay in their files, and are found from one folder.
    homes = [part.folder for part in parts.values() if any(map(is_external, tensors_in(part.graph.model)))]
    folder = Path(os.path.commonpath(homes)) if homes else scratch
    opset = max(LEAST_OPSET, *(opset_of(part.graph.model) for part in parts.values()))
    joined = join(pipeline, {file: _prepared(part, folder, opset) for file, part in parts.items()}, opset)
    _carry_declared_ranges(pipeline, parts, joined.model)
    if pipeline.loops:
        share_equal_weights(joined.model, folder)
    return _as_joined(
        parts[pipeline.files[0]],
        path=pipeline.folder,
        graph=Graph(joined.model),
        folder=folder,
        user_names={},
        runs_as_given=False,
        weight_files=tuple(file for part in parts.values() for file in part.weight_files),
        weight_bytes=sum(part.weight_bytes for part in parts.values()),
        layout=joined.layout,
        parts=parts,
        origins=joined.origins,
        passed=joined.passed,
    )


def _carry_declared_ranges(pipeline: Pipeline, parts: Mapping[str, WorkingModel], joined: onnx.ModelProto) -> None:
    """Record in the joined model the range of each of the caller's dims: the sizes that all its files declare."""
    ranges = {name: DeclaredRange(0) for port in pipeline.ports for _, name in port.dynamic_axes() if name}
    for file, part in parts.items():
        for axis, declared in read_declared_ranges(part.graph.model).axes.items():
            name = pipeline.dims[file].get(str(axis))
            if name in ranges:
                highs = [high for high in (ranges[name].high, declared.high) if high is not None]
                ranges[name] = DeclaredRange(max(ranges[name].low, declared.low), min(highs, default=None))
    # The ranges are written as PyTorch's exporter writes them, so that they are read like any model's.
    # A name such as 4*h needs an entry of another form.
    if all(name.isidentifier() for name in ranges) and any(sizes != DeclaredRange(0) for sizes in ranges.values()):
        highs_written = {name: "int_oo" if sizes.high is None else sizes.high for name, sizes in ranges.items()}
        entries = [f"{name}: VR[{sizes.low}, {highs_written[name]}]" for name, sizes in ranges.items()]
        joined.graph.metadata_props.add(key=METADATA_KEY, value="{" + ", ".join(entries) + "}")


def _prepared(part: WorkingModel, folder: Path, opset: int) -> onnx.ModelProto:
    """A file's model in the joined graph's opset, with its weights located from that graph's folder."""
    model = in_opset(part.graph.model, opset)
    if model is not part.graph.model:
        normalise(model, str(part.path))  # the converter may have added nodes, which have no names
    if part.folder != folder:
        model = deepcopy(model)
        for tensor in filter(is_external, tensors_in(model)):
            extent = extent_of(tensor)
            set_extent(tensor, extent._replace(location=relative(part.folder / extent.location, folder)))
    return model
