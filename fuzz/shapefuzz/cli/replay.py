import contextlib
from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Run saved cases against the model as it is today.")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH...]")
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Run the cases against this model, or this folder of a pipeline.",
)
@click.option("--reduced", is_flag=True, help="Run each case's own reduced model.")
@options.together(options.ranges, options.verdicts, options.runtime, options.crashes, options.report_files("replays"))
def replay(paths: tuple[Path, ...], model: Path | None, reduced: bool, **flags: Any) -> int:
    """Run the cases in each PATH, or all of crashes/, against the model as it is today.

    Each is reproduced, fixed or changed. Exits 1 while a failure remains that is not known.
    """
    from rich.text import Text

    from hypothesis_onnx.errors import InputError
    from shapefuzz.cli.testing import open_project, write_reports
    from shapefuzz.commands.replaying import replay_cases
    from shapefuzz.config.replaying import ReplaySettings
    from shapefuzz.core.stopping import Interrupted, stop_on_signals
    from shapefuzz.reports import github
    from shapefuzz.reports.replays import show_replay_summary, show_replayed
    from shapefuzz.reports.screen import Screen
    from shapefuzz.store.record import case_folders

    if model and reduced:
        raise click.UsageError("--model and --reduced each name the model to run. Keep one.")
    project, screen = open_project(flags), Screen()
    all_cases = project.crashes.resolve()
    for path in paths:
        if not case_folders([path]) and path.resolve() != all_cases:
            raise InputError(f"{path} holds no saved case. Name a folder that has a case.json in or under it.")
    if not paths and flags.get("crashes") and not project.crashes.is_dir():
        raise InputError(f"--crashes {project.crashes} is no folder. Check the path.")
    folders = case_folders(paths or [project.crashes])

    results = []
    with github.commands_off(), stop_on_signals() as stop, contextlib.suppress(Interrupted):
        for replayed in replay_cases(folders, model, reduced, ReplaySettings(project, model), stop):
            show_replayed(screen, replayed)
            results.append(replayed)
    if results:
        show_replay_summary(screen, results)
    elif not folders:
        screen.show([Text(f"There are no saved cases in {project.crashes}.")])
    github.publish_replays(results)
    write_reports("replays", results, flags)
    if stop.is_set():
        raise Interrupted
    if any(result.outcome == "unusable" for result in results):
        return 2
    return 1 if any(result.fails for result in results) else 0
