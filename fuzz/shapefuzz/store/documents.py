"""A case's repro.py and README.md. Names from the model enter the script only as Python literals."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import onnx.printer

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.signature import Port, fed_ports, port_of
from hypothesis_onnx.model.weights import is_external, tensors_in
from shapefuzz.checks import CHECKS, UNSTEADY
from shapefuzz.compare.relations import BrokenRelation, finite_on_both_sides
from shapefuzz.compare.tolerance import difference
from shapefuzz.core.results import Finding
from shapefuzz.core.settings import Settings
from shapefuzz.core.symptoms import RAISED_KINDS, Symptom
from shapefuzz.core.text import printable, shortened
from shapefuzz.model.declared_shapes import named_sizes, promised_sizes
from shapefuzz.reduce.reducer import Reduced
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.runtime.worker import providers
from shapefuzz.runtime.worker.filling import fill_new_memory
from shapefuzz.store import quoting

_MOST_VALUES_SHOWN = 16
_MOST_NODES_SHOWN = 60
_HANG_SECONDS = 10
_LONGEST_LINE = 2000
_MARKUP = re.compile(r"[\\`*<&|~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"((?:@[\w/.-]+|#\d+|\bGH-\d+|\bwww\.[\w/.-]+|\b\w+://[\w/.-]+)+)")


def _render(file: str, /, **values: Any) -> str:
    return _templates().get_template(file).render(values)  # type: ignore[no-any-return]


@functools.cache
def _templates() -> Any:
    import jinja2  # only a run that saves a case needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shapefuzz.store"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": ascii, "prose": _prose, "fenced": _fenced}
    environment.filters |= {"value": quoting.value, "own_facts": _own_facts}
    quoted = (quoting.source, difference, finite_on_both_sides, fill_new_memory, named_sizes, promised_sizes)
    environment.globals |= {function.__name__: function for function in quoted}
    return environment


def _prose(text: str) -> str:
    """One line in which nothing is markup. A code host links @name and #1 even when escaped, but not as code."""
    pieces = _LINKED.split(_readable(text))
    return "".join(f"`{piece}`" if place % 2 else _MARKUP.sub(r"\\\g<0>", piece) for place, piece in enumerate(pieces))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return "\n".join([fence, *map(_readable, text.strip().splitlines()), fence])


def _readable(line: str) -> str:
    return shortened(re.sub(r"\S+", lambda word: shortened(word[0]), printable(line)), _LONGEST_LINE)


def script(model: onnx.ModelProto, reduced: Reduced, settings: Settings, record: Mapping[str, Any]) -> str:
    ports = fed_ports(model.graph)
    symptom = reduced.symptom
    template = _template_for(symptom)
    may_hang = "hang" in (symptom.kind, getattr(symptom, "status", None))
    return _render(
        "repro.py.j2",
        kind=symptom.kind,
        template=template,
        check=CHECKS.get(symptom.kind),
        uses_filler=symptom.kind == UNSTEADY,
        symptom=symptom,
        detail=getattr(symptom, "layouts", {}),
        record=record,
        passing=reduced.reproducer.passing,
        ports=ports,
        needs_namespace=template in ("relation", "plain"),
        has_passing=reduced.reproducer.passing is not None,
        has_containers=any(port.optional or port.container != "tensor" for port in ports),
        has_narrow_types=any(map(_is_narrow, ports)),
        has_narrow_outputs=any(_is_narrow(port_of(value)) for value in model.graph.output if value.HasField("type")),
        seconds=max(_HANG_SECONDS, settings.timeout) if may_hang else None,
        inputs=[port.name for port in ports],
        outputs=[value.name for value in model.graph.output],
        provider_options=providers.with_defaults,
        memory=settings.memory,
        is_accelerated=settings.target.is_accelerated,
    )


def _template_for(symptom: Symptom) -> str:
    """The file in templates/checks that holds the script's `fault()`."""
    if symptom.kind in RAISED_KINDS:
        return "raised"
    if isinstance(symptom, BrokenRelation):
        return "relation"
    return "plain" if CHECKS[symptom.kind].reproduce else symptom.kind


def _own_facts(symptom: Symptom) -> quoting.namespace:
    """A symptom's output and the fields that its check has added, without what triage put into it."""
    general = {field.name for field in dataclasses.fields(Symptom)} - {"output"}
    return quoting.namespace(**{name: fact for name, fact in vars(symptom).items() if name not in general})


def _is_narrow(port: Port) -> bool:
    return port.dtype.kind == "V" or port.type_name == "float8_e5m2"


def bug_report(
    model: onnx.ModelProto,
    reproducer: Reproducer,
    finding: Finding,
    message: str,
    culprit: str,
    record: Mapping[str, Any],
) -> str:
    return _render(
        "README.md.j2",
        finding=finding,
        message=message,
        whose=culprit,
        graph=_graph_text(model) if reproducer.nodes <= _MOST_NODES_SHOWN else None,
        failing=_feed_text(reproducer.failing),
        passing=None if reproducer.passing is None else _feed_text(reproducer.passing),
        record=record,
    )


def _graph_text(model: onnx.ModelProto) -> str | None:
    """ONNX's text syntax, with a weight's shape in place of its values."""
    shown = deepcopy(model)
    shown.ClearField("producer_name")
    for tensor in tensors_in(shown):
        if math.prod(tensor.dims) > _MOST_VALUES_SHOWN or is_external(tensor):
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    try:
        return onnx.printer.to_text(shown)
    except onnx.shape_inference.InferenceError:  # a damaged tensor, which may be the very fault
        return None


def _feed_text(feed: Feed) -> str:
    return "\n".join(printable(f"{name}: {_value_text(value)}") for name, value in feed.items()) or "no inputs"


def _value_text(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "left out" if value is None else f"a {'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    text = f"{'string' if value.dtype == object else value.dtype.name}{list(value.shape)}"
    if value.size == 0 or value.dtype == object:
        return text
    low, high = float(value.min()), float(value.max())
    return f"{text}, all {low:g}" if low == high else f"{text}, from {low:.4g} to {high:.4g}"
