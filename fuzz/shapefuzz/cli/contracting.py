"""The work of `shapefuzz init`."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hypothesis_onnx.errors import InputError
from shapefuzz.cli.testing import flag_layer, open_project
from shapefuzz.commands.contracts import draft_contract
from shapefuzz.commands.many import share_jobs
from shapefuzz.config.document import CONFIG_NAME, Config, parse_config
from shapefuzz.config.editing import require_no_conflict, with_contract
from shapefuzz.config.keys import Layer
from shapefuzz.config.project import Project
from shapefuzz.core.paths import relative
from shapefuzz.core.results import Contract, exit_status
from shapefuzz.core.scratch import write_whole
from shapefuzz.core.settings import Settings
from shapefuzz.core.stopping import stop_on_signals
from shapefuzz.reports.contracts import show_contracts
from shapefuzz.reports.terminal import TerminalReport


def write_contracts(models: Sequence[Path], flags: Mapping[str, Any]) -> int:
    if (named := flags["config"]) and not named.exists():
        project = Project(Config(named, Layer("", {}, named.parent)), flag_layer(flags))
    else:
        project = open_project(flags)
    path, plans, terminal = project.config.path or Path(CONFIG_NAME), project.plan(models), TerminalReport()
    for own_table in filter(None, (project.table_of(model) for model, _ in plans)):
        require_no_conflict(project.config.models[own_table], project.flags)
    contracts: list[Contract] = []
    try:
        with stop_on_signals() as stop:
            contracts = share_jobs(plans, lambda model, settings: draft_contract(model, settings, terminal, stop))
    finally:
        terminal.close([contract.report for contract in contracts])
    measured = [contract for contract in contracts if contract.is_measured]
    if measured:
        before = content = _read_again(path)
        for (model, settings), contract in zip(plans, contracts, strict=True):
            if contract.is_measured:
                name = project.table_of(model) or relative(model, path.parent)
                content = with_contract(content, path, name, contract, _own_flags(project, settings))
        if content != before:
            _write(path, content)
        show_contracts(terminal.screen, path, measured, content != before)
    return exit_status([contract.report for contract in contracts])


def _own_flags(project: Project, settings: Settings) -> dict[str, Any]:
    """The flags without the names that are meant for other models."""
    flags = dict(project.flags.values)
    for key in ("dims", "values"):
        flags[key] = {name: spec for name, spec in flags.get(key, {}).items() if name in getattr(settings, key)}
    return flags


def _read_again(path: Path) -> bytes:
    """The user may have edited it while the models ran."""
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
