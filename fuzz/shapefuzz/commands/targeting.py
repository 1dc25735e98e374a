"""What a user should know about the targets before any case runs."""

from hypothesis_onnx.errors import InputError
from shapefuzz.checks import interface, target_mismatch
from shapefuzz.core.text import count
from shapefuzz.model.counterpart import Compared
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome
from shapefuzz.runtime.runner import Program, Runner

_MOST_NODES_NAMED = 5


def targets_title(variant: Variant) -> str:
    runners = filter(None, (variant.runner, variant.lab.other))
    return " against ".join(runner.target.title(runner.version) for runner in runners)


def load_on_targets(variant: Variant) -> Outcome:
    """Raises InputError where the model is sound but a target cannot take it, since that is no fault."""
    name = variant.lab.working.path
    if not (loaded := variant.runner.load(variant.program())).ok:
        if loaded.status == "out_of_memory" and variant.runner.target.is_accelerated:
            raise InputError(
                f"{variant.runner.target.name} has no room for {name}: {messages.essence(loaded.message).rstrip('.')}. "
                "Free the device's memory, lower --jobs, or choose another device."
            )
        if way := messages.way_to_load(loaded.message):
            raise InputError(f"{name} cannot be loaded here: {messages.essence(loaded.message).rstrip('.')}. {way}")
    elif variant.lab.other and not (theirs := variant.lab.other.load(Compared(variant).program)).ok:
        target = variant.lab.other.target
        said = messages.essence(theirs.message).rstrip(".")
        raise InputError(
            f"{target.name} cannot load {target.file or name}, so nothing can be compared: {said}. "
            "Run it without --compare."
        )
    return loaded


def target_notes(variant: Variant) -> list[str]:
    notes = _interpreter(variant.runner) + _placement(variant.runner, variant.program())
    if variant.lab.other:
        compared = Compared(variant)
        notes += _interpreter(compared.runner) + _placement(compared.runner, compared.program)
        if moved := interface.moved_channels(variant):
            notes.append(
                f"The converted file has its channels last ({', '.join(moved)}). That is usual, and was mapped."
            )
        if not target_mismatch.compares_values(compared):
            notes.append(
                "The model is quantised, so the targets were compared in outcome and shapes, and not in values."
            )
    return notes


def _interpreter(runner: Runner) -> list[str]:
    if runner.python == runner.target.python:
        return []
    return [f"{runner.target.name} was found in the active environment, and ran in {runner.python}."]


def _placement(runner: Runner, program: Program) -> list[str]:
    if not runner.target.is_accelerated:
        return []
    provider, left = runner.target.provider, runner.describe(program).get("left_to_cpu")
    if left is None:
        return [
            f"ONNX Runtime {runner.version} does not say which nodes {provider} left to the CPU; 1.24 and newer do."
        ]
    if not runner.describe(program).get("took_any", True):
        raise InputError(
            f"{provider} takes no node of this model, so it would run on the CPU alone. Check its device and options."
        )
    if not left:
        return [f"{provider} left no node to the CPU."]
    named = ", ".join(f"{op} {name!r}" for op, name in left[:_MOST_NODES_NAMED])
    more = f" and {len(left) - _MOST_NODES_NAMED} more" if len(left) > _MOST_NODES_NAMED else ""
    return [f"{provider} left {count(len(left), 'node')} to the CPU: {named}{more}."]
