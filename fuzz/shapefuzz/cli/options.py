"""The flags that commands share. Those of settings are made from core/settings.py, and are None when not given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shapefuzz.cli.overwriting import guarded
from shapefuzz.core import quantities
from shapefuzz.core.settings import OPTIONS, Form, Group
from shapefuzz.reports.formats import FORMATS, Subject

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    """One decorator that adds all these flags, in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parsed_by(parse: Callable[[Any], Any], **arguments: Any) -> dict[str, Any]:
    """The arguments of a click option whose value goes through `parse`, which may raise ValueError."""

    def callback(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        if given in (None, ()):
            return None
        try:
            return parse(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return {"callback": callback, **arguments}


def _parse_pairs(words: tuple[str, ...], example: str) -> dict[str, str]:
    """Read words of the form NAME=SPEC."""
    pairs: dict[str, str] = {}
    for word in words:
        name, _, spec = word.rpartition("=")
        # A model's own names may have outer spaces, but those of 'batch = 1..32' are only spacing.
        if spec != spec.lstrip():
            name = name.strip()
        spec = spec.strip()
        if not name.strip() or not spec:
            raise ValueError(f"{word!r} needs a name, '=' and what it may be, as in {example}.")
        if name in pairs and pairs[name] != spec:
            raise ValueError(f"{name!r} is given twice, as {pairs[name]} and as {spec}. Keep one.")
        pairs[name] = spec
    return pairs


def _parse_name(word: str) -> str:
    if not word.strip():
        raise ValueError("the name is empty. Give one, or leave out the flag.")
    return word


def _parse_checks(words: tuple[str, ...]) -> frozenset[str]:
    from shapefuzz.config.keys import parse_checks  # it imports the checks, and --help must not wait for them

    return parse_checks(words)


# The arguments of click.option for each form that a flag can have.
_READERS: dict[Form, dict[str, Any]] = {
    Form.SWITCH: {"default": None},
    Form.WHOLE_NUMBER: {"type": click.IntRange(0)},
    Form.POSITIVE_NUMBER: {"type": click.IntRange(1)},
    Form.TOLERANCE: _parsed_by(quantities.parse_tolerance),
    Form.DURATION: _parsed_by(quantities.parse_duration),
    Form.BYTES: _parsed_by(quantities.parse_bytes),
    Form.NAME: _parsed_by(_parse_name),
    Form.NAMES: _parsed_by(tuple, multiple=True),
    Form.PATH: {"type": PATH},
    Form.PATHS: _parsed_by(tuple, multiple=True, type=PATH),
    Form.LOCATION: {},
    Form.CONDITIONS: _parsed_by(tuple, multiple=True),
    Form.CHECKS: _parsed_by(_parse_checks, multiple=True),
    Form.SIZES_BY_DIM: _parsed_by(lambda words: _parse_pairs(words, "batch=1..32"), multiple=True),
    Form.VALUES_BY_INPUT: _parsed_by(lambda words: _parse_pairs(words, "ids=0..99"), multiple=True),
}


def _flags_of(group: Group) -> Decorator[Any]:
    """Return a decorator that adds the flag of each setting in this group."""
    flags = []
    for option in OPTIONS:
        if option.group is group:
            flag, _, placeholder = option.usage.partition(" ")
            reader = _READERS[option.form]
            flags.append(click.option(flag, option.name, metavar=placeholder or None, help=option.help, **reader))
    return together(*flags)


def _file_flag(flag: str, text: str) -> Decorator[Any]:
    return click.option(flag, type=PATH, metavar="FILE", help=text)


def report_files(subject: Subject) -> Decorator[Any]:
    """Return a decorator that adds the flag of each format that can show this subject, and guards their paths."""
    flags = [_file_flag(each.flag, each.help) for each in FORMATS if subject in each.writers]
    return together(*flags, guarded)


budget = _flags_of(Group.BUDGET)
ranges = together(
    _flags_of(Group.RANGES),
    _file_flag("--config", "Read this file.  [default: the nearest shapefuzz.toml]"),
    click.option("--no-config", is_flag=True, help="Read no shapefuzz.toml."),
)
samples = _flags_of(Group.SAMPLES)
runtime = _flags_of(Group.RUNTIME)
relax = _flags_of(Group.RELAX)
pipelines = _flags_of(Group.PIPELINES)
verdicts = _flags_of(Group.VERDICTS)
crashes = _flags_of(Group.CRASHES)
saving = together(_flags_of(Group.REDUCING), crashes)
profile_time = click.option(
    "--time", metavar="T", help="Start no run that would end later than this.  [default: 3m]", **_READERS[Form.DURATION]
)
