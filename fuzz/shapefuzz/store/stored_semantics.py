"""The semantics that a case keeps for its reduced model, which may no longer show what its inputs mean."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.signature import fed_inputs
from hypothesis_onnx.semantics.values import Semantics


def semantics_to_json(semantics: Semantics, graph: Graph) -> Any:
    """Return the semantics as JSON data, with only what speaks of this graph's own inputs, values and nodes."""
    semantics = semantics.within({value.name for value in fed_inputs(graph.model.graph)})
    batch = semantics.batch
    if batch:
        batch = dataclasses.replace(
            batch,
            layouts={name: layout for name, layout in batch.layouts.items() if name in graph.producer},
            picks=[name for name in batch.picks if name in graph.producer or name in batch.inputs],
            suspects=[name for name in batch.suspects if name in graph.nodes],
            pairings=[pairing for pairing in batch.pairings if pairing.node in graph.nodes],
        )
    return msgspec.to_builtins(dataclasses.replace(semantics, batch=batch))


def semantics_of_release_0_1(readings: Mapping[str, Any], batch_axes: Mapping[str, int]) -> dict[str, Any]:
    """Return what `semantics_to_json` would have stored, for a case that release 0.1 wrote.

    Such a case has `readings` instead: one entry for each check that had read the model.
    """
    rows, stream = readings.get("Rows", {}), readings.get("Stream", {})
    # An input that a reduction made of an inner value was silenced without being listed.
    inner = [name for name in batch_axes if "inputs" in rows and name not in rows["inputs"]]
    batch = {
        "basis": Basis.NAMED,
        "inputs": {name: {"axis": axis} for name, axis in batch_axes.items()},
        "quiet": dict.fromkeys(inner, "silent") | rows.get("quiet", {}),
        "other_batches": rows.get("other_batches", []),
    }
    return {
        "batch": batch if batch_axes else None,
        "padded_axes": readings.get("Spans", {}).get("spans", []),
        "state": stream if stream.get("cut") else None,
        "signals": readings.get("Signals", {}).get("names", []),
    }
