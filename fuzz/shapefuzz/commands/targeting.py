"""Loads a model on its targets, and collects what a user should know about them."""

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.ops import CHECKED_RELEASE
from shapefuzz.checks import REFERENCE_KINDS
from shapefuzz.compare.references import Reference
from shapefuzz.compare.references.ports import is_channels_last
from shapefuzz.model.variant import Variant
from shapefuzz.reports import notes, targets
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner


def targets_title(variant: Variant, reference: Reference | None) -> str:
    """The runtimes and their versions."""
    ours = variant.runner.target.title(variant.runner.version)
    return f"{ours} against {reference.title}" if reference else ours


def replay_flags(variant: Variant, reference: Reference | None, kind: str) -> list[str]:
    """What `replay` needs beside a case, which records no interpreter."""
    flags = ["--python", variant.runner.python] if variant.runner.python else []
    # Python code is never run again, since the case stores its outputs.
    runs_again = reference is not None and (reference.working is not None or not reference.is_authority)
    if reference and runs_again and kind in REFERENCE_KINDS and reference.runner.python:
        flags += ["--compare-python", reference.runner.python]
    return flags


def load_on_targets(variant: Variant, reference: Reference | None, loaded: Outcome | None = None) -> Outcome:
    """Load the model unless that has been done, check that its reference fits it, and return the outcome of the load.

    Raises InputError where the model is sound but a target cannot take it, since that is no fault.
    """
    name, target = variant.working.path, variant.runner.target
    loaded = loaded or variant.load()
    if loaded.ok:
        if reference:
            reference.require_fit(variant)
        return loaded
    said = loaded.said.rstrip(".")
    if loaded.status == "out_of_memory" and target.is_accelerated:
        raise InputError(
            f"{target.name} has no room for {name}: {said}. "
            "Free the device's memory, lower --jobs, or choose another device."
        )
    if way := messages.way_to_load(loaded.message):
        raise InputError(f"{name} cannot be loaded here: {said}. {way}")
    return loaded


def target_notes(variant: Variant, reference: Reference | None) -> list[str]:
    """Return the notes on where the model and its reference run, and on what cannot be compared.

    Raises InputError if a provider takes no node at all.
    """
    said = _runner_notes(variant.runner, variant.program())
    if reference is None:
        return said
    said += _runner_notes(reference.runner, reference.program(variant))
    if moved := _moved_channels(variant, reference):
        said.append(targets.moved_channels(moved))
    left_out = [
        port.name for port in variant.outputs if port.name in variant.random_values or port.container != "tensor"
    ]
    if left_out:
        said.append(targets.uncomparable_outputs(left_out))
    return said


def release_notes(variant: Variant) -> list[str]:
    """Return a note if ONNX Runtime is another release than the one that the proof follows."""
    version = variant.runner.version
    return [] if version.startswith(f"{CHECKED_RELEASE}.") else [notes.other_release(version)]


def _moved_channels(variant: Variant, reference: Reference) -> dict[str, tuple[int | None, ...]]:
    """Return the converted file's shape for each input and output whose channels the converter moved.

    Going from channels first to channels last is a converter's ordinary change, and no fault. An input that the model
    itself takes with its channels last is left out.
    """
    theirs = reference.ports(variant)
    if theirs is None:
        return {}
    inputs = [port.name for port in variant.inputs if not is_channels_last(port, variant.graph)]
    others = {name: other for name, other in theirs.inputs.items() if name in inputs} | theirs.outputs
    return {name: other.shape or () for name, other in others.items() if other.is_reordered}


def _runner_notes(runner: Runner, program: Program | None) -> list[str]:
    """Return the notes on one side: an interpreter that we chose, and the nodes that a device leaves to the CPU.

    Raises InputError if the device takes no node at all.
    """
    target, said = runner.target, []
    if runner.python != target.python:
        said.append(targets.found_elsewhere(target.name, runner.python))
    if program is None or not target.is_accelerated:
        return said
    description = runner.describe(program)
    if description.get("left_to_cpu") is None:
        return [*said, targets.placement_unknown(target.provider, runner.version)]
    if not description.get("took_any", True):
        raise InputError(
            f"{target.provider} takes no node of this model, so it would run on the CPU alone. "
            "Check its device and options."
        )
    return [*said, targets.left_to_cpu(target.provider, description["left_to_cpu"])]
