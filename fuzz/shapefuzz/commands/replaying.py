"""`shapefuzz replay`: saved cases against the model as it is today, or against their own."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.misfits import confirmed_refusals, id_of, refused_value
from shapefuzz.commands.opening import Subject, open_subject, with_usable_targets
from shapefuzz.commands.replay_verdict import judge_case
from shapefuzz.compare.references import open_reference
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Replayed
from shapefuzz.core.settings import Settings
from shapefuzz.model.variant import Variant
from shapefuzz.pipelines.cases import Refusing, SavedPipeline, read_saved_pipeline
from shapefuzz.pipelines.working import open_reduced
from shapefuzz.reports import pipelines as words
from shapefuzz.store.feeds import read_feed
from shapefuzz.store.record import RECORD, Case, read_case


class SettingsSource(Protocol):
    """Gives the settings under which a case is replayed. `base` holds where the user says nothing."""

    def of_model(self, model: Path, company: Sequence[Path], base: Settings) -> Settings:
        """`company` is all the models that are replayed."""

    def of_pipeline(self, folder: Path, files: Sequence[str], base: Settings) -> Settings:
        """Raises InputError if these files no longer form a pipeline."""


class _Plan(NamedTuple):
    case: Case
    model: Path
    settings: Settings
    # Set for a pipeline's case.
    pipeline: SavedPipeline | None


def replay_cases(
    folders: list[Path], model: Path | None, reduced: bool, source: SettingsSource, stop: threading.Event
) -> Iterator[Replayed]:
    """Yield what became of the case in each folder: on its model as it is today, on `model`, or on its reduced one.

    A case that cannot be used is named, and the others still run.
    """
    cases = []
    for folder in folders:
        try:
            cases.append((read_case(folder), read_saved_pipeline(folder / RECORD)))
        except InputError as error:
            yield Replayed(relative(folder), "unusable", str(error))
    all_models = list(dict.fromkeys(path for case, pipeline in cases for path in _own_files(case, pipeline)))
    plans = []
    for case, pipeline in cases:
        path = model or _own_model(case)
        if pipeline is None:
            settings = source.of_model(_own_model(case), all_models, _recorded(case))
        else:
            try:
                settings = _pipeline_settings(case, pipeline, path, source, reduced)
            except InputError as error:
                yield dataclasses.replace(_blank(case, path), detail=str(error))
                continue
        if reduced:
            plans.append(_Plan(case, case.reduced_model, _for_reduced(case, settings), pipeline))
        else:
            plans.append(_Plan(case, path, settings, pipeline))
    # Cases that feed the same inputs to the same model share one opening of it.
    for _, group in itertools.groupby(plans, lambda plan: (plan.model, plan.settings, set(plan.case.shapes))):
        yield from _replay_on_one_model(list(group), reduced, is_model_named=model is not None, stop=stop)


def _pipeline_settings(
    case: Case, pipeline: SavedPipeline, folder: Path, source: SettingsSource, reduced: bool
) -> Settings:
    """Return the settings for a pipeline's case.

    A case's own graph can be replayed even when the files are gone. Raises InputError.
    """
    try:
        return source.of_pipeline(folder, pipeline.files, _recorded(case))
    except InputError:
        if not reduced:
            raise
    return source.of_model(case.reduced_model, [], _recorded(case))


def _blank(case: Case, model: Path) -> Replayed:
    """The result for a case, with its outcome still to be filled in."""
    return Replayed(relative(case.folder), "unusable", id=case.id, headline=case.headline, model=str(model))


def _replay_on_one_model(
    plans: list[_Plan], reduced: bool, is_model_named: bool, stop: threading.Event
) -> Iterator[Replayed]:
    """Yield the result of each of these cases. They share a model and settings, so it is opened only once."""
    with contextlib.ExitStack() as stack:
        subject = None
        for plan in plans:
            case, path, settings, pipeline = plan
            blank = _blank(case, path)
            try:
                if not (reduced or is_model_named or path.exists()):
                    raise InputError(
                        f"its model {path} is gone. Name the model with --model, use --reduced, or delete the case."
                    )
                _require_trusted_code(case, settings)
                # The saved input tells which of the model's default weights were fed.
                inputs = case.inputs_folder(reduced)
                usable = dataclasses.replace(with_usable_targets(settings), samples=(inputs,) if inputs else ())
                subject = subject or stack.enter_context(_opened(plan, usable, reduced, stop))
                if pipeline and pipeline.refusing:
                    yield _judge_misfit(case, subject.variant, settings, pipeline.refusing if reduced else None, blank)
                else:
                    yield judge_case(case, subject, usable, reduced, blank)
            except InputError as error:
                yield dataclasses.replace(blank, detail=str(error))


@contextlib.contextmanager
def _opened(plan: _Plan, settings: Settings, reduced: bool, stop: threading.Event) -> Iterator[Subject]:
    """Open the model of a plan. A pipeline's reduced graph needs the layout that was saved with it."""
    if not (reduced and plan.pipeline):
        with open_subject(plan.model, settings, stop) as subject:
            yield subject
        return
    with (
        open_reduced(plan.model, plan.pipeline.layout, settings, stop) as variant,
        open_reference(settings, stop) as reference,
    ):
        yield Subject(variant, reference)


def _judge_misfit(
    case: Case, variant: Variant, settings: Settings, saved: Refusing | None, blank: Replayed
) -> Replayed:
    """Replay a case of two files that did not fit, and return `blank` with the outcome.

    With `saved`, the variant is the case's own graph, and that is the input which refused its output.
    """
    if saved:
        feed = read_feed(case.folder / "test_data_set_0", variant.inputs)
        seen = refused_value(variant, feed, saved.file, saved.port)
        shown = {case.id: words.refusal(saved.file, saved.port, seen)} if seen else {}
    else:
        shown = {}
        for refusal in confirmed_refusals(variant, settings):
            misfit = refusal.misfit
            shown[id_of(misfit)] = words.refusal(misfit.link.target.file, misfit.taken, refusal.seen)
    if not shown:
        return dataclasses.replace(blank, outcome="fixed")
    shown_id = case.id if case.id in shown else next(iter(shown))
    is_known = shown_id in settings.known
    return dataclasses.replace(
        blank,
        outcome="reproduced" if shown_id == case.id else "changed",
        detail=shown[shown_id],
        severity="failure",
        known=is_known,
        fails=not is_known,
    )


def _require_trusted_code(case: Case, settings: Settings) -> None:
    """Raise InputError if a case needs custom ops, and the user has named no library.

    A case from someone else must not run code.
    """
    if case.custom_ops and not settings.custom_ops:
        flags = " ".join(f"--custom-ops {relative(library)}" for library in case.custom_ops)
        raise InputError(f"it was found with a library of custom ops. If you trust it, add {flags}.")


def _own_model(case: Case) -> Path:
    """Return the path of the model that a case was found in, which for a pipeline is its folder."""
    return Path(relative(case.model))


def _own_files(case: Case, pipeline: SavedPipeline | None) -> list[Path]:
    return [_own_model(case) / file for file in pipeline.files] if pipeline else [_own_model(case)]


def _recorded(case: Case) -> Settings:
    """The settings under which a case was found. A tight limit matters only to the fault that it brought out."""
    settings = Settings(
        target=case.target,
        compare=case.compare,
        relax=case.relax,
        atol=case.atol,
        rtol=case.rtol,
        batch_dim=case.batch_dim,
        masks=case.masks,
    )
    if case.kind == "hang":
        return dataclasses.replace(settings, timeout=case.timeout)
    return dataclasses.replace(settings, memory=case.memory) if case.kind == "out_of_memory" else settings


def _for_reduced(case: Case, settings: Settings) -> Settings:
    """Return the settings for replaying a case on its own reduced model.

    The reduced model is relaxed already, and a converted file is compared as it was saved.
    """
    compare = settings.compare if case.compare else None
    return dataclasses.replace(settings, relax=(), pipeline=None, compare=compare and compare.as_saved_in(case.folder))
