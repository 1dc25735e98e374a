"""`shapefuzz replay`: saved cases against the model as it is today, or against their own."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hypothesis_onnx.errors import InputError
from shapefuzz.commands.opening import open_subject, with_usable_targets
from shapefuzz.commands.replay_verdict import judge_case
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Replayed
from shapefuzz.core.settings import Settings
from shapefuzz.store.record import Case, read_case

# The settings for a model, given all the models that are replayed and what holds where the user says nothing.
SettingsFor = Callable[[Path, Sequence[Path], Settings], Settings]


class _Plan(NamedTuple):
    case: Case
    model: Path
    settings: Settings


def replay_cases(
    folders: list[Path], model: Path | None, reduced: bool, settings_for: SettingsFor, stop: threading.Event
) -> Iterator[Replayed]:
    """A case that cannot be used is named, and the others still run."""
    cases = []
    for folder in folders:
        try:
            cases.append(read_case(folder))
        except InputError as error:
            yield Replayed(relative(folder), "unusable", str(error))
    all_models = list(dict.fromkeys(map(_own_model, cases)))
    plans = []
    for case in cases:
        settings = settings_for(_own_model(case), all_models, _recorded(case))
        if reduced:
            plans.append(_Plan(case, case.reduced_model, _for_reduced(case, settings)))
        else:
            plans.append(_Plan(case, model or _own_model(case), settings))
    # Cases that feed the same inputs to the same model share one opening of it.
    for _, group in itertools.groupby(plans, lambda plan: (plan.model, plan.settings, set(plan.case.shapes))):
        yield from _replay_on_one_model(list(group), reduced, is_model_named=model is not None, stop=stop)


def _replay_on_one_model(
    plans: list[_Plan], reduced: bool, is_model_named: bool, stop: threading.Event
) -> Iterator[Replayed]:
    with contextlib.ExitStack() as stack:
        subject = None
        for case, path, settings in plans:
            unusable = Replayed(relative(case.folder), "unusable", "", case.id, case.headline, str(path))
            try:
                if not (reduced or is_model_named or path.exists()):
                    raise InputError(
                        f"its model {path} is gone. Name the model with --model, use --reduced, or delete the case."
                    )
                _require_trusted_code(case, settings)
                # The saved input tells which of the model's default weights were fed.
                inputs = case.inputs_folder(reduced)
                usable = dataclasses.replace(with_usable_targets(settings), samples=(inputs,) if inputs else ())
                subject = subject or stack.enter_context(open_subject(path, usable, stop))
                yield judge_case(case, subject, usable, reduced, unusable)
            except InputError as error:
                yield dataclasses.replace(unusable, detail=str(error))


def _require_trusted_code(case: Case, settings: Settings) -> None:
    """A case from someone else must not run code."""
    if case.custom_ops and not settings.custom_ops:
        flags = " ".join(f"--custom-ops {relative(library)}" for library in case.custom_ops)
        raise InputError(f"it was found with a library of custom ops. If you trust it, add {flags}.")


def _own_model(case: Case) -> Path:
    return Path(relative(case.model))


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
    """The reduced model is relaxed already, and a converted file is compared as it was saved."""
    compare = settings.compare if case.compare else None
    return dataclasses.replace(settings, relax=(), compare=compare and compare.as_saved_in(case.folder))
