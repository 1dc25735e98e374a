"""The `shapefuzz fix` command."""

from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options

_EXIT_STATUS = {"verified": 0, "doubtful": 1, "refused": 2}
_INTERRUPTED = 130


def _file_only(context: click.Context, parameter: click.Parameter, typed: str) -> Path:
    if typed.endswith(("/", "\\")):  # a Path would drop the slash
        raise click.BadParameter(f"{typed} is a folder. Name a file, such as {typed}fixed.onnx.")
    return Path(typed)


@click.command(short_help="Write a repaired copy of a model, and verify it.")
@click.argument("model", type=options.PATH)
@click.option("--output", "-o", callback=_file_only, metavar="FILE", required=True, help="Where the copy is written.")
@options.together(options.relax, options.budget, options.ranges, options.samples, options.verdicts, options.runtime)
@options.report_files("repair")
def fix(model: Path, output: Path, **flags: Any) -> int:
    """Free the sizes that were baked into MODEL, verify the result, and write it to FILE.

    With --relax it frees fixed axes; one input's batch stands for all. Without, it repairs dims that are declared
    dynamic. For any axis but the batch, only --compare with the source or a second export can confirm the numbers.

    Exit status: 0 verified, 1 written with a doubt or a failure left, 2 nothing written.
    """
    from hypothesis_onnx.errors import InputError
    from shapefuzz.cli.testing import plan_models, write_reports
    from shapefuzz.commands.fixing import fix_model
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.reports.repairs import FixScreen

    if model.is_dir():
        raise InputError(f"{model} is a folder. Name one model in it.")
    if flags["checks"]:
        raise InputError("a repair is verified with all checks. Leave out --checks.")
    ((path, settings),) = plan_models([model], flags)
    with FixScreen() as screen, stop_on_signals() as stop:
        report = fix_model(path, output, settings, screen, stop)
    screen.show(report)
    write_reports("repair", report, flags)
    if report.search and report.search.interrupted:
        return _INTERRUPTED
    return _EXIT_STATUS[report.status]
