"""A case's repro.py and README.md. Names from the model enter the script only as Python literals."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.printer

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.signature import Port, fed_inputs, port_of
from hypothesis_onnx.model.weights import is_external, tensors_in
from shapefuzz.core.results import Finding
from shapefuzz.core.settings import RAISED_KINDS, Settings
from shapefuzz.core.text import printable
from shapefuzz.model import surgery
from shapefuzz.reduce.reducer import Reduced
from shapefuzz.runtime.worker import providers
from shapefuzz.triage.causes import DELETE_STALE_SHAPES

_MOST_VALUES_SHOWN = 16
_MOST_NODES_SHOWN = 60
_HANG_SECONDS = 10
_RUNTIMES_FAULT = "the runtime's"
_WHOSE = {
    "crash": f"{_RUNTIMES_FAULT}: whatever the input, it should raise an error and leave the process alive",
    "hang": "the model's if a Loop's condition never turns false, and otherwise the runtime's",
    "optimizer_mismatch": f"{_RUNTIMES_FAULT}: optimisation should not change a result",
    "target_mismatch": "that of the converter, or of one of the two runtimes",
    "interface": "the converter's",
    "empty_output": "nobody's: the result is valid, but its consumer must expect it",
    "load_error": "the exporter's: the graph is wrong in itself",
}


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)  # type: ignore[no-any-return]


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
    return environment


def _prose(text: str) -> str:
    """One line in which nothing is markup."""
    return re.sub(r"([\\`*<&|]|\](?=\())", r"\\\1", printable(text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return "\n".join([fence, *map(printable, text.strip().splitlines()), fence])


def script(model: onnx.ModelProto, reduced: Reduced, settings: Settings, record: Mapping[str, Any]) -> str:
    ports = [port_of(value) for value in fed_inputs(model.graph)]
    symptom = reduced.symptom
    return _render(
        "repro.py.j2",
        kind=symptom.kind,
        check="raised" if symptom.kind in RAISED_KINDS else symptom.kind,
        output=symptom.output,
        detail=symptom.detail,
        record=record,
        has_passing=reduced.reproducer.passing is not None,
        has_containers=any(port.optional or port.container != "tensor" for port in ports),
        has_narrow_types=any(map(_is_narrow, ports)),
        has_narrow_outputs=any(_is_narrow(port_of(value)) for value in model.graph.output if value.HasField("type")),
        seconds=max(_HANG_SECONDS, settings.timeout)
        if "hang" in (symptom.kind, symptom.detail.get("outcome"))
        else None,
        inputs=[port.name for port in ports],
        outputs=[value.name for value in model.graph.output],
        declared=next(
            (
                str(port_of(v))
                for v in (*model.graph.input, *model.graph.output)
                if v.name == symptom.detail.get("port")
            ),
            None,
        ),
        provider_options=providers.with_defaults,
        memory=settings.memory,
    )


def _is_narrow(port: Port) -> bool:
    return port.dtype.kind == "V" or port.type_name == "float8_e5m2"


def bug_report(model: onnx.ModelProto, reduced: Reduced, finding: Finding, record: Mapping[str, Any]) -> str:
    reproducer = reduced.reproducer
    whose = _WHOSE.get(finding.kind, "the model's: its signature promises more than its graph can do")
    if finding.kind == "optimizer_mismatch" and finding.diagnosis.fix == DELETE_STALE_SHAPES:
        whose = "the model's: the runtime trusts a stored shape that is wrong"
    if finding.kind == "optimizer_mismatch" and reduced.symptom.stops_a_trace:
        whose = "the model's, whose graph cannot take this input, and the runtime's, which hides that"
    return _render(
        "README.md.j2",
        finding=finding,
        message=reduced.symptom.message,
        whose=whose,
        graph=_graph_text(model) if reproducer.nodes <= _MOST_NODES_SHOWN else None,
        failing=_feed_text(reproducer.failing),
        passing=None if reproducer.passing is None else _feed_text(reproducer.passing),
        record=record,
    )


def _graph_text(model: onnx.ModelProto) -> str | None:
    """ONNX's text syntax, with a weight's shape in place of its values."""
    shown = surgery.copy_of(model)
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
