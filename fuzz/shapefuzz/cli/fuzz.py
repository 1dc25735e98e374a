import contextlib
import importlib.util
from pathlib import Path
from typing import Any

import click

from shapefuzz.cli import options
from shapefuzz.core.settings import Settings


@click.command(short_help="Search for hours, guided by the graph; a later run resumes.")
@click.argument("models", nargs=-1, type=options.PATH, metavar="[MODEL...]")
@options.budget
@click.option("--scheduler", metavar="ADDRESS", help="Fuzz on this Dask cluster, as in tcp://HOST:8786.")
@click.option(
    "--engine",
    type=click.Choice(["atheris", "builtin"]),
    help="What picks the inputs to change.  [default: atheris, where it is installed]",
)
@options.together(options.ranges, options.samples, options.relax, options.verdicts)
@options.together(options.runtime, options.saving, options.report_files("models"))
def fuzz(models: tuple[Path, ...], scheduler: str | None, engine: str | None, **flags: Any) -> int:
    """Search each MODEL for the faults that a smoke test misses, until --time, --max-cases or Ctrl-C.

    Inputs that reach a new branch, shape or near miss inside the graph are kept and mutated. They are stored under
    .shapefuzz/, where the next run resumes. Each finding is reduced and saved at once, and the search goes on.
    With no MODEL, it fuzzes those that shapefuzz.toml lists.
    """
    from shapefuzz.cli.testing import plan_models, publish
    from shapefuzz.commands.fuzzing import FuzzSearch
    from shapefuzz.commands.many import run_trials
    from shapefuzz.core.results import ModelReport, exit_status
    from shapefuzz.core.stopping import stop_on_signals
    from shapefuzz.guided.cluster import connect
    from shapefuzz.reports import github
    from shapefuzz.reports.fuzz_status import FuzzStatus

    if engine == "atheris" and scheduler is None and not importlib.util.find_spec("atheris"):
        raise click.UsageError("atheris is not installed here; it is made for Linux on x86-64. Use --engine builtin.")
    plans = plan_models(models, flags)
    jobs = max(settings.jobs for _, settings in plans)
    _require_an_end(plans, jobs)
    status = FuzzStatus()
    reports: list[ModelReport] = []
    with github.commands_off(), contextlib.ExitStack() as stack:
        stack.callback(lambda: status.close(reports))
        stop = stack.enter_context(stop_on_signals())
        cluster = None if scheduler is None else stack.enter_context(connect(scheduler, stop))
        search = FuzzSearch(workers=max(1, jobs // len(plans)), all_workers=jobs, engine=engine, cluster=cluster)
        reports += run_trials(plans, search, status, stop)
    publish(reports, flags)
    return exit_status(reports)


def _require_an_end(plans: list[tuple[Path, Settings]], jobs: int) -> None:
    """Refuse a run in which models wait for a job while some model has no limit, and so would never free one."""
    endless = sum(not (settings.time or settings.max_cases) for _, settings in plans)
    if len(plans) > jobs and endless:
        raise click.UsageError(
            f"with no limit, the last of these {len(plans)} models would never get its turn. "
            f"Add --time T, which holds for each model, or --jobs {len(plans)}."
        )
