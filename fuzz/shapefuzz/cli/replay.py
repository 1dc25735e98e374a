from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options


@click.command(short_help="Run saved cases against the model as it is today.")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path), metavar="[PATH...]")
@click.option("--model", type=options.PATH, metavar="FILE", help="Run the cases against this model.")
@click.option("--reduced", is_flag=True, help="Run each case's own reduced model.")
@options.together(options.ranges, options.verdicts, options.runtime, options.crashes)
def replay(paths: tuple[Path, ...], model: Path | None, reduced: bool, **flags: Any) -> int:
    """Run the cases in each PATH, or all of crashes/, against the model as it is today.

    Each is reproduced, fixed or changed. Exits 1 while a failure remains that is not known.
    """
    from rich.text import Text

    from hypothesis_onnx.errors import InputError
    from shapefuzz.cases.record import case_folders
    from shapefuzz.engine.replaying import replay_cases
    from shapefuzz.reports.replays import show_replay_summary, show_replayed
    from shapefuzz.reports.screen import Screen
    from shapefuzz.stopping import stop_on_signals

    if model and reduced:
        raise click.UsageError("--model and --reduced each name the model to run. Keep one.")
    settings, screen = options.settings_from(flags), Screen()
    if empty := next((path for path in paths if not case_folders([path]) and path != settings.crashes), None):
        raise InputError(f"{empty} holds no saved case. Name a folder that has a case.json in or under it.")
    if not (folders := case_folders(paths or [settings.crashes])):
        screen.show([Text(f"There are no saved cases in {settings.crashes}.")])
        return 0
    results = []
    with stop_on_signals() as stop:
        for replayed in replay_cases(folders, model, reduced, lambda _: settings, stop):
            show_replayed(screen, replayed)
            results.append(replayed)
    show_replay_summary(screen, results)
    return 2 if any(r.outcome == "unusable" for r in results) else int(any(r.fails for r in results))
