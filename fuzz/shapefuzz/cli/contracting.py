"""The work of `shapefuzz init`."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.cli.testing import flag_layer, open_project
from shapefuzz.commands.contracts import draft_contract
from shapefuzz.commands.many import share_jobs
from shapefuzz.config.contracts import folder_contract, plan_contracts
from shapefuzz.config.document import CONFIG_NAME, Config, parse_config
from shapefuzz.config.editing import require_no_conflict, with_contract
from shapefuzz.config.keys import Layer
from shapefuzz.config.pipelines import Plan
from shapefuzz.config.project import Project
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Contract, exit_status
from shapefuzz.core.scratch import write_whole
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import stop_on_signals
from shapefuzz.reports.contracts import show_contracts
from shapefuzz.reports.screen import Screen
from shapefuzz.reports.terminal import TerminalReport

# By the name of a table, the contracts that go into it, each with the settings that it was measured under.
_Drafts = dict[str, list[tuple[Settings, Contract]]]


def write_contracts(models: Sequence[Path], flags: Mapping[str, Any]) -> int:
    """Measure each model, add its contract to the config, and return the exit status. A missing config is made."""
    named = flags["config"]
    if named and not named.exists():
        project = Project(Config(named, Layer("", {}, named.parent)), flag_layer(flags))
    else:
        project = open_project(flags)
    path = project.config.path or Path(CONFIG_NAME)
    plans = plan_contracts(project, models)
    tables = [_table_for(project, plan, path) for plan in plans]
    for table in tables:
        if table in project.config.models:
            require_no_conflict(project.config.models[table], project.flags)

    terminal = TerminalReport()
    contracts: list[Contract] = []
    try:
        with stop_on_signals() as stop:
            contracts = share_jobs(plans, lambda model, settings: draft_contract(model, settings, terminal, stop))
    finally:
        terminal.close([contract.report for contract in contracts])

    drafts: _Drafts = defaultdict(list)
    for table, (_, settings), contract in zip(tables, plans, contracts, strict=True):
        if contract.is_measured:
            drafts[table].append((settings, contract))
    if drafts:
        _add_contracts(project, path, drafts, dict(project.plan(models)), terminal.screen)
    return exit_status([contract.report for contract in contracts])


def _table_for(project: Project, plan: Plan, config: Path) -> str:
    """The name of the table that gets a contract: that of the model, or of the pipeline's folder."""
    model, settings = plan
    existing = project.table_of_folder(model) if settings.pipeline else project.table_of(model)
    return existing or relative(model, config.parent)


def _add_contracts(
    project: Project, path: Path, drafts: _Drafts, alone: Mapping[Path, Settings], screen: Screen
) -> None:
    """Write the drafts into the config at this path, and show them.

    `alone` has the settings of every file by itself.
    """
    before = content = _read_again(path)
    written = []
    for table, entries in drafts.items():
        covered = [settings for settings, _ in entries]
        of_pipelines = [(settings.pipeline, contract) for settings, contract in entries if settings.pipeline]
        for pipeline, _ in of_pipelines:
            covered += [alone[file] for file in pipeline.paths if file in alone]
        contract = folder_contract(of_pipelines) if of_pipelines else entries[0][1]
        content = with_contract(content, path, table, contract, _own_flags(project, covered))
        written.append(contract)
    if content != before:
        _write(path, content)
    show_contracts(screen, path, written, content != before)


def _own_flags(project: Project, covered: Sequence[Settings]) -> dict[str, Any]:
    """The flags without what is meant for other models than those that have these settings.

    They are written into these models' table of the config, where a name of another model would not belong.
    """
    flags = dict(project.flags.values)
    for key in ("dims", "values"):
        names = {name for settings in covered for name in getattr(settings, key)}
        flags[key] = {name: spec for name, spec in flags.get(key, {}).items() if name in names}
    formulas = {formula for settings in covered for formula in settings.where}
    flags["where"] = tuple(formula for formula in flags.get("where", ()) if formula in formulas)
    return flags


def _read_again(path: Path) -> bytes:
    """Return the config's present content, since the user may have edited it while the models ran.

    It is empty if there is no file. Raises InputError if it is no longer valid.
    """
    with contextlib.suppress(FileNotFoundError):
        content = path.read_bytes()
        parse_config(content, path)
        return content
    return b""


def _write(path: Path, content: bytes) -> None:
    try:
        write_whole(path, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Name another file with --config.") from None
