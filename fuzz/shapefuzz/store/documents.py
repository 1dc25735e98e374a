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
# A script waits at least this long before it calls a run a hang.
_HANG_SECONDS = 10
_LONGEST_LINE = 2000
_SHORTEST_FENCE = 3
# What Markdown would read as markup: its signs, the bracket that makes a link, and an underscore at a word's edge.
_MARKUP = re.compile(r"[\\`*<&|~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])")
# What a code host makes a link of: a user, an issue or an address.
_LINKED = re.compile(r"((?:@[\w/.-]+|#\d+|\bGH-\d+|\bwww\.[\w/.-]+|\b\w+://[\w/.-]+)+)")


def render(file: str, /, **values: Any) -> str:
    """Fill in one of the files in store/templates."""
    text: str = _templates().get_template(file).render(values)
    return text


@functools.cache
def _templates() -> Any:
    """Return the Jinja environment for store/templates, with the filters and the functions that they use."""
    import jinja2  # only a run that saves a case needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shapefuzz.store"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(literal=ascii, prose=_prose, fenced=_fenced, value=quoting.value, own_facts=_own_facts)
    functions = (quoting.source, difference, finite_on_both_sides, fill_new_memory, named_sizes, promised_sizes)
    environment.globals.update({function.__name__: function for function in functions})
    return environment


def _prose(text: str) -> str:
    """Return text as one line of Markdown in which nothing is markup or a link.

    A code host links @name and #1 even when they are escaped, so those are set as code.
    """
    pieces = []
    for place, piece in enumerate(_LINKED.split(_readable(text))):
        is_link = place % 2 == 1
        pieces.append(f"`{piece}`" if is_link else _MARKUP.sub(r"\\\g<0>", piece))
    return "".join(pieces)


def _fenced(text: str) -> str:
    """Make a block of code, with a fence that is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall(r"`+", text)), default=0)
    fence = "`" * max(_SHORTEST_FENCE, longest_run + 1)
    return "\n".join([fence, *map(_readable, text.strip().splitlines()), fence])


def _readable(line: str) -> str:
    """Return a line that is safe to show: printable, and with very long words shortened.

    A model's names may hold control characters, and be of any length.
    """
    with_short_words = re.sub(r"\S+", lambda word: shortened(word[0]), printable(line))
    return shortened(with_short_words, _LONGEST_LINE)


def script(model: onnx.ModelProto, reduced: Reduced, settings: Settings, record: Mapping[str, Any]) -> str:
    """Return the text of repro.py for a model as it was saved. `record` is the content of case.json."""
    symptom, passing = reduced.symptom, reduced.reproducer.passing
    ports = fed_ports(model.graph)
    typed_outputs = [port_of(value) for value in model.graph.output if value.HasField("type")]
    template = _template_for(symptom)
    # In a comparison, it may be the second target that hangs.
    may_hang = symptom.kind == "hang" or getattr(symptom, "status", None) == "hang"
    return render(
        "repro.py.j2",
        kind=symptom.kind,
        template=template,
        check=CHECKS.get(symptom.kind),
        uses_filler=symptom.kind == UNSTEADY,
        symptom=symptom,
        detail=getattr(symptom, "layouts", {}),
        record=record,
        passing=passing,
        ports=ports,
        needs_namespace=template in ("relation", "plain"),
        has_passing=passing is not None,
        has_containers=any(port.optional or port.container != "tensor" for port in ports),
        has_narrow_types=any(map(_is_narrow, ports)),
        has_narrow_outputs=any(map(_is_narrow, typed_outputs)),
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
    """Whether NumPy itself lacks its type, so that the script must pass it as bits."""
    return port.dtype.kind == "V" or port.type_name == "float8_e5m2"


def bug_report(
    model: onnx.ModelProto,
    reproducer: Reproducer,
    finding: Finding,
    message: str,
    culprit: str,
    record: Mapping[str, Any],
) -> str:
    """Return the text of README.md. `culprit` says whose bug it looks like."""
    return render(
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
    """Describe one input in a few words, such as "float32[2, 3], from -1 to 1"."""
    if not isinstance(value, np.ndarray):
        container = "map" if isinstance(value, dict) else "sequence"
        return "left out" if value is None else f"a {container} of {len(value)}"
    is_text = value.dtype == object
    element = "string" if is_text else value.dtype.name
    text = f"{element}{list(value.shape)}"
    if value.size == 0 or is_text:
        return text
    low, high = float(value.min()), float(value.max())
    return f"{text}, all {low:g}" if low == high else f"{text}, from {low:.4g} to {high:.4g}"
