"""Plans which files are tested as pipelines and which alone, and notes why."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from hypothesis_onnx.errors import InputError
from shapefuzz.config.pipeline_settings import pipeline_settings
from shapefuzz.config.project import Project
from shapefuzz.core.pipelines import Obstacle, Pipeline, Separation
from shapefuzz.core.settings import Settings
from shapefuzz.core.text import count
from shapefuzz.reports.pipelines import separation_note

Plan = tuple[Path, Settings]


def plan_with_pipelines(project: Project, paths: Sequence[Path]) -> list[Plan]:
    """Return what to test, as `Project.plan` does, but with a pipeline in place of the files that form it."""
    alone = dict(project.plan(paths))
    models = list(alone)
    joinable = [model for model in models if alone[model].pipelines]
    arrangement = project.arrange(joinable)
    separations = list(arrangement.separations)
    joined = []
    for pipeline in arrangement.pipelines:
        settings = pipeline_settings(project, pipeline, models)
        if flag := _flag_for_one_file(settings):
            separations.append(Separation(tuple(pipeline.paths), Obstacle.SETTING, (flag,)))
        else:
            joined.append((pipeline, settings))

    plans = _in_order_of_files(project, alone, joined)
    # Someone who names unrelated files one by one expects no links, and needs no note about them.
    is_of_a_folder = any(path.is_dir() for path in paths) or any(map(project.table_of_folder, _folders(models)))
    if is_of_a_folder or joined:
        separations += _unlinked(joinable, arrangement.pipelines, separations)
    return _with_notes(plans, separations, alone)


def _in_order_of_files(
    project: Project, alone: dict[Path, Settings], joined: list[tuple[Pipeline, Settings]]
) -> list[Plan]:
    """Return a plan for each pipeline, in the place of its last file, and for each file that is tested alone.

    `alone` has the settings of every file by itself.
    """
    plans: list[Plan] = []
    for model, settings in alone.items():
        own = [(pipeline, chosen) for pipeline, chosen in joined if _holds(pipeline, model)]
        # A table of its own is a contract for the file alone. Where links do not fit, the pipeline tests nothing else.
        if not own or any(pipeline.misfits or project.has_own_table(model, pipeline) for pipeline, _ in own):
            plans.append((model, settings))
        for pipeline, chosen in own:
            its_files = [other for other in alone if _holds(pipeline, other)]
            if model == its_files[-1]:
                plans.append((pipeline.folder, chosen))
    return plans


def plan_one_pipeline(project: Project, paths: Sequence[Path]) -> Plan:
    """Return the plan of the one pipeline that these files, or those in this folder, form.

    Raises InputError if they form none or several, or if a model is left over.
    """
    plans = plan_with_pipelines(project, paths)
    pipelines = [settings.pipeline for _, settings in plans if settings.pipeline]
    others = [path for path, settings in plans if not settings.pipeline]
    if len(pipelines) == 1 and all(_holds(pipelines[0], path) for path in others):
        return next(plan for plan in plans if plan[1].pipeline)
    outside = [path for path in others if not any(_holds(pipeline, path) for pipeline in pipelines)]
    named = f"{paths[0]} is a folder of" if paths[0].is_dir() else "the files are"
    reasons = "".join(f" {note}" for _, settings in plans if not settings.pipeline for note in settings.notes)
    raise InputError(
        f"{named} {count(len(pipelines), 'pipeline')} and {count(len(outside), 'other model')}. "
        f"Call check() for each model, and for each pipeline with the list of its files.{reasons}"
    )


def _same(first: Path, second: Path) -> bool:
    return os.path.abspath(first) == os.path.abspath(second)


def _holds(pipeline: Pipeline, model: Path) -> bool:
    return any(_same(path, model) for path in pipeline.paths)


def _folders(models: Sequence[Path]) -> dict[Path, list[Path]]:
    by_folder = defaultdict(list)
    for model in models:
        by_folder[model.parent].append(model)
    return by_folder


def _flag_for_one_file(settings: Settings) -> str | None:
    """Return a flag among the settings that keeps files from being joined, if there is one.

    A reference, a converted file and a relaxed axis each belong to a single file.
    """
    if settings.relax:
        return "--relax"
    if settings.target.file:
        return f"--target {settings.target}"
    if settings.compare and (settings.compare.file or settings.compare.backend.is_reference):
        return f"--compare {settings.compare}"
    return None


def _unlinked(models: Sequence[Path], pipelines: Sequence[Pipeline], explained: list[Separation]) -> list[Separation]:
    """Return, for each folder of several files, a note that no link was found for those that are in no pipeline.

    Files that are `explained` have another reason already, and are left out.
    """
    separations = []
    for files in _folders(models).values():
        left = [file for file in files if not any(_holds(pipeline, file) for pipeline in pipelines)]
        left = [file for file in left if not any(file in separation.files for separation in explained)]
        if left and len(files) > 1:
            separations.append(Separation(tuple(left), Obstacle.NO_LINK))
    return separations


def _with_notes(plans: list[Plan], separations: list[Separation], alone: Mapping[Path, Settings]) -> list[Plan]:
    """Add a note on each separation to the last plan that is about one of its files.

    The notes of a file that has no plan of its own go to its pipeline in the same way.
    """
    noted = list(plans)
    notes = [(separation.files, separation_note(separation)) for separation in separations]
    planned = {path for path, _ in plans}
    notes += [((model,), note) for model, settings in alone.items() if model not in planned for note in settings.notes]
    for files, note in dict.fromkeys(notes):
        places = [place for place, plan in enumerate(noted) if any(_is_about(plan, file) for file in files)]
        last = max(places, default=-1)
        path, settings = noted[last]
        noted[last] = path, dataclasses.replace(settings, notes=(*settings.notes, note))
    return noted


def _is_about(plan: Plan, file: Path) -> bool:
    path, settings = plan
    return _holds(settings.pipeline, file) if settings.pipeline else _same(path, file)
