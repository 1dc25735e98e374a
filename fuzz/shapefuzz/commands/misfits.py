"""A link whose ends contradict each other: a run confirms it, and it becomes a finding with a case.

A declared shape may be stale, so the graphs alone are no verdict. The files before the link are run, and what they
really return is held against the input.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.space import Feed, shapes_of
from hypothesis_onnx.model.signature import Port
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.commands.known import with_known
from shapefuzz.commands.progress import ProgressReporter
from shapefuzz.commands.targeting import replay_flags, targets_title
from shapefuzz.core.paths import relative
from shapefuzz.core.pipelines import Misfit
from shapefuzz.core.results import Finding, ModelReport
from shapefuzz.core.settings import Settings
from shapefuzz.core.severity import Hindrance, Untested, conclude
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.pipelines.fitting import one_frame
from shapefuzz.pipelines.working import JoinedModel
from shapefuzz.reports import notes
from shapefuzz.reports import pipelines as words
from shapefuzz.reports.untested import untested_text
from shapefuzz.search.probe import openings, read_proof, valid_input
from shapefuzz.store.misfit_cases import MISFIT_KIND, MisfitCase, without_weights
from shapefuzz.store.naming import finding_id, model_folder

# A dim may happen to equal the size that an input wants, so several sets of sizes are tried.
_MOST_RUNS = 3


class Refusal(NamedTuple):
    """A run whose result the next file would refuse."""

    misfit: Misfit
    # The joined graph up to the link. Its only output is the value.
    source: Variant
    recipe: Recipe
    feed: Feed
    seen: Port


def refused_value(source: Variant, feed: Feed, file: str, taken: Port) -> Port | None:
    """Run a graph that ends at a link. Returns the value's type and shape if this input of this file refuses it."""
    outcome = source.run(feed)
    if not outcome.ok:
        return None
    (value,) = outcome.outputs.values()
    seen = Port(taken.name, surgery.element_type(value.dtype), value.shape)
    passed = one_frame(file, seen, taken) or seen
    return None if passed.element_type == taken.element_type and taken.takes(passed.shape or ()) else seen


def confirmed_refusals(variant: Variant, settings: Settings) -> Iterator[Refusal]:
    """Yield one refusal for each two files whose declared misfit a run confirms.

    Nothing behind such a link can be run, so misfits that depend on it are left out.
    """
    working = variant.working
    if settings.pipeline is None or not isinstance(working, JoinedModel):
        return
    refused: set[str] = set()
    for _, misfits in itertools.groupby(settings.pipeline.misfits, _files):
        for misfit in misfits:
            value = working.passed.get(misfit.link)
            if value is None or not refused.isdisjoint(variant.graph.ancestors([value])):
                continue
            if refusal := _confirm(variant, settings, misfit, value):
                refused.update(name for node, _ in variant.graph.consumers[value] for name in node.output)
                yield refusal
                break


def _files(misfit: Misfit) -> tuple[str, str]:
    return misfit.link.source.file, misfit.link.target.file


def _confirm(variant: Variant, settings: Settings, misfit: Misfit, value: str) -> Refusal | None:
    """Run the graph up to a link's value at a few sizes, and return the first run that the next file would refuse."""
    model = surgery.with_outputs(variant.model, [value])
    # All inputs stay, since the settings may speak of any of them.
    surgery.refill(model.graph.input, variant.model.graph.input)
    source = variant.edited(model)
    proof = read_proof(source, overrides_of(source, settings))
    recipes = (valid_input(proof, opening, source) or opening for opening in openings(proof.space))
    for recipe in itertools.islice(recipes, _MOST_RUNS):
        feed = proof.space.feed(recipe)
        if seen := refused_value(source, feed, misfit.link.target.file, misfit.taken):
            return Refusal(misfit, source, recipe, feed, seen)
    return None


def id_of(misfit: Misfit) -> str:
    return finding_id(MISFIT_KIND, "failure", misfit.link.target.port, " > ".join(_files(misfit)))


def misfit_report(variant: Variant, settings: Settings, progress: ProgressReporter) -> ModelReport | None:
    """The report on a pipeline that cannot run because of its links. Returns None for any other model."""
    if settings.pipeline is None:
        return None
    said = list(settings.notes)
    findings = []
    for refusal in confirmed_refusals(variant, settings):
        finding = _finding(refusal, settings.pipeline.misfits)
        try:
            finding = _with_case(finding, refusal, settings)
        except OSError as error:
            said.append(notes.cannot_save(settings.crashes, error))
        findings.append(finding)
    if not findings:
        return None
    marked = with_known(findings, settings.known)
    status, untested = conclude(marked, settings.strict, [Untested(Hindrance.NOTHING_RAN)])
    return ModelReport(
        model=progress.model,
        status=status,
        cases=len(findings),
        findings=marked,
        inputs={port.name: str(port) for port in variant.inputs},
        nodes=surgery.node_count(variant.model),
        target=targets_title(variant, None),
        seed=settings.seed,
        notes=tuple(said),
        error=untested_text(progress.model, untested) if untested else None,
        strict=settings.strict,
    )


def _finding(refusal: Refusal, misfits: Sequence[Misfit]) -> Finding:
    """Return the failure for a link that a run has refused. It counts the other misfits between the same two files."""
    misfit = refusal.misfit
    others = sum(_files(other) == _files(misfit) for other in misfits) - 1
    return Finding(
        id=id_of(misfit),
        kind=MISFIT_KIND,
        severity="failure",
        node=None,
        op=None,
        origin=None,
        branch=misfit.link.target.file,
        message=words.refusal(misfit.link.target.file, misfit.taken, refusal.seen),
        shapes=shapes_of(refusal.feed),
        empty_input=False,
        diagnosis=words.diagnose_misfit(misfit, refusal.seen, others),
        replay_flags=tuple(replay_flags(refusal.source, None, MISFIT_KIND)),
    )


def _with_case(finding: Finding, refusal: Refusal, settings: Settings) -> Finding:
    """Save a refusal as a case, and return the finding with its folder. Raises OSError if it cannot be written."""
    source, misfit = refusal.source, refusal.misfit
    model, has_weights = _reduced(refusal)
    folder = settings.crashes / model_folder(source.working.path, settings.project) / finding.id
    case = MisfitCase(finding, misfit, source, model, has_weights, refusal.recipe, refusal.feed, settings)
    size = case.save(folder, targets_title(source, None))
    return dataclasses.replace(finding, case=relative(folder), case_nodes=surgery.node_count(model), case_bytes=size)


def _reduced(refusal: Refusal) -> tuple[onnx.ModelProto, bool]:
    """Return the graph up to the link, and whether it needs its weights to show the fault."""
    source, misfit = refusal.source, refusal.misfit
    blank = without_weights(source.model)
    if refused_value(source.edited(blank), refusal.feed, misfit.link.target.file, misfit.taken) == refusal.seen:
        return blank, False
    return surgery.with_outputs(source.model, [port.name for port in source.outputs]), True
