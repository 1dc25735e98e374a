"""The words for a pipeline: its links, the nodes that stand for its caller, and why files are left out of one."""

from typing import Any

from hypothesis_onnx.model.signature import Port
from shapefuzz.core.pipelines import Aspect, CallerNode, Duty, Misfit, Obstacle, Pipeline, Separation
from shapefuzz.core.results import Diagnosis
from shapefuzz.core.text import count, first_of, listed, shortened

_MOST_FILES_NAMED = 4
ASPECTS = {Aspect.TYPE: "type", Aspect.RANK: "rank", Aspect.LAYOUT: "layout", Aspect.SIZE: "size"}
WHOLE_LENGTH = "in generation, the past and the new tokens together"

_CALLER_NODES = {
    Duty.PASSES_ON: "passing {port!r} to {file}",
    Duty.RETURNS: "output {port!r} of {file}",
    Duty.CHECKS_SIZES: "feeding {port!r} of {file}",
    Duty.CHECKS_LENGTHS: "reading {other!r} of {file} as far as {port!r} says",
}
_CALLER_CAUSES = {
    Duty.CHECKS_SIZES: "{file} takes {port!r} only as {other}, and the call before it returns other sizes",
    Duty.CHECKS_LENGTHS: "output {port!r} of {file} is greater than the number of frames in its output {other!r}",
}
_CALLER_MESSAGES = {
    Duty.CHECKS_SIZES: "the value does not have the sizes of {other}",
    Duty.CHECKS_LENGTHS: "there are fewer frames than that",
}
_STATE_IT = "State the link under `links` in shapefuzz.toml."
_NO_LOOP = "{files} is not run in a generation loop with {0}, since "
_SEPARATIONS = {
    Obstacle.NO_LINK: "{files} {are} not part of a pipeline, since no name links {them} to another file.",
    Obstacle.AMBIGUOUS: "Input {0!r} of {files} is not linked, since {1} could each feed it. " + _STATE_IT,
    Obstacle.DOES_NOT_FIT: "{files} are not linked, since {0}.",
    Obstacle.CYCLE: "{files} are not linked, since they feed each other and none is known to run first. " + _STATE_IT,
    Obstacle.OTHER_EXPORT: _NO_LOOP + "their names do not show that they are of one export. " + _STATE_IT,
    Obstacle.NO_TOKENS: _NO_LOOP + "no input is known to take any number of tokens.",
    Obstacle.UNCLEAR_INPUT: _NO_LOOP + "it is not known what {1!r} should be in each step.",
    Obstacle.FIXED_CACHE: _NO_LOOP + "its cache has a fixed size, and it is not known how the caller fills that.",
    Obstacle.NO_COMMON_OUTPUT: _NO_LOOP + "they have no output of floats in common.",
    Obstacle.OPSETS: "{files} are tested alone, since the one of opset {0} cannot be converted to opset {1}.",
    Obstacle.SETTING: "{files} are tested alone, since {0} is for a single file.",
}


def in_file(node: str, file: str | None) -> str:
    return f"{node} in {file}" if file else node


def _about(template: str, node: CallerNode, file: str) -> str:
    return template.format(port=shortened(node.port), other=shortened(node.other), file=file)


def caller_node(node: CallerNode, file: str) -> str:
    return _about(_CALLER_NODES[node.duty], node, file)


def caller_fault(node: CallerNode, file: str) -> tuple[str, str] | None:
    """For a node that fails in the caller's stead: what was seen, in place of the runtime's message, and the cause."""
    if node.duty not in _CALLER_CAUSES:
        return None
    return _about(_CALLER_MESSAGES[node.duty], node, file), _about(_CALLER_CAUSES[node.duty], node, file)


def two_ends(source: str, returned: Port, target: str, taken: Port) -> str:
    """Describe both ends of a link, to show how they differ. `source` and `target` are the names of the two files."""
    return (
        f"{source} returns {shortened(returned.name)!r} as {returned}, "
        f"and {target} takes {shortened(taken.name)!r} as {taken}"
    )


def _misfit_ends(misfit: Misfit) -> str:
    return two_ends(misfit.link.source.file, misfit.returned, misfit.link.target.file, misfit.taken)


def refusal(file: str, taken: Port, seen: Port) -> str:
    """What a run showed. `seen` is the value that really came back."""
    return f"{file} refuses {seen} for {shortened(taken.name)!r}, which it takes as {taken}"


def diagnose_misfit(misfit: Misfit, seen: Port, others: int) -> Diagnosis:
    """`others` counts the further links between the same two files that do not fit."""
    source, target = misfit.link.source.file, misfit.link.target.file
    aspect = ASPECTS[misfit.aspect]
    if source == target:
        headline = f"{target} cannot take back what it returns, as the two differ in {aspect}"
    else:
        headline = f"{target} cannot take what {source} returns, as the two differ in {aspect}"
    cause = _misfit_ends(misfit)
    if others:
        cause += f"; so it is with {count(others, 'more link')}"
    fix = "export the files together again; if your caller converts the value, forbid the link under `links`"
    return Diagnosis(headline, refusal(target, misfit.taken, seen), cause=cause, fix=fix)


def separation_note(separation: Separation) -> str:
    names = [file.name for file in separation.files]
    files = listed(names) if len(names) <= _MOST_FILES_NAMED else first_of(names, _MOST_FILES_NAMED - 1)
    are, them = ("is", "it") if len(names) == 1 else ("are", "them")
    facts = map(_fact_text, separation.facts)
    return _SEPARATIONS[separation.obstacle].format(*facts, files=files, are=are, them=them)


def _fact_text(fact: Any) -> object:
    if isinstance(fact, Misfit):
        return _misfit_ends(fact)
    return listed(fact) if isinstance(fact, list) else fact


def loop_notes(pipeline: Pipeline) -> list[str]:
    totals = dict.fromkeys(lengths.total for lengths in pipeline.lengths.values())
    return [f"{total} counts the past and the new tokens together." for total in totals]


def with_way_around(error: str) -> str:
    """For a pipeline that got no verdict. Its files may still get one."""
    return error if "--no-pipelines" in error else f"{error} To test each file alone, add --no-pipelines."


def part_of(folder: str) -> str:
    return f"It was tested as a part of the pipeline in {folder}, whose entry is under `pipelines`."


def link_rows(pipeline: Pipeline) -> list[tuple[str, str]]:
    """For `inspect`: what each input gets that the caller does not feed by itself, and why."""
    rows = []
    for source, target in pipeline.links:
        because = "the caller gives both" if source in pipeline.inputs else "the files are linked"
        rows.append((f"{target.file}:{target.port} = {source.file}:{source.port}", because))
    for loop in pipeline.loops:
        name, output = next(iter(loop.caches.items()))
        more = f", and {len(loop.caches) - 1} more" if len(loop.caches) > 1 else ""
        rows.append((f"{loop.step}:{name} = {loop.first}:{output}{more}", "they are the cache of a generation loop"))
    return rows


def misfit_notes(pipeline: Pipeline) -> list[str]:
    """For `inspect`, which runs nothing."""
    return [f"A link does not fit: {_misfit_ends(misfit)}." for misfit in pipeline.misfits[:1]]
