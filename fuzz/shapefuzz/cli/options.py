"""The flags that commands share. A setting's flag is named after its field, and is None when not given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from shapefuzz.cli.overwriting import guarded
from shapefuzz.core import quantities

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]
PATH = click.Path(path_type=Path, readable=False)


def _parsed(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        try:
            return None if given in (None, ()) else parse(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _pairs(example: str) -> Callable[[tuple[str, ...]], dict[str, str]]:
    def parse(words: tuple[str, ...]) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for word in words:
            name, _, spec = word.rpartition("=")
            # A model's own names may have outer spaces, but those of 'batch = 1..32' are only spacing.
            name, spec = name.strip() if spec != spec.lstrip() else name, spec.strip()
            if not name.strip() or not spec:
                raise ValueError(f"{word!r} needs a name, '=' and what it may be, as in {example}.")
            if pairs.setdefault(name, spec) != spec:
                raise ValueError(f"{name!r} is given twice, as {pairs[name]} and as {spec}. Keep one.")
        return pairs

    return parse


def _checks(words: tuple[str, ...]) -> frozenset[str]:
    from shapefuzz.config.keys import parse_checks  # it imports the checks, and --help must not wait for them

    return parse_checks(words)


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _duration(flag: str, text: str) -> Decorator[Any]:
    return click.option(flag, metavar="T", callback=_parsed(quantities.parse_duration), help=text)


def _repeated(
    flag: str, name: str, metavar: str, parse: Callable[[Any], Any], text: str, **more: Any
) -> Decorator[Any]:
    return click.option(flag, name, metavar=metavar, multiple=True, callback=_parsed(parse), help=text, **more)


budget = together(
    _duration("--time", "Search each model for this long: 5, 90s, 8h."),
    click.option("--max-cases", type=click.IntRange(1), metavar="N", help="End each search after this many cases."),
    click.option("--seed", type=click.IntRange(0), metavar="N", help="Seed of the random cases.  [default: 0]"),
    click.option("--jobs", type=click.IntRange(1), metavar="N", help="Workers to run at once.  [default: 1]"),
)
ranges = together(
    _repeated(
        "--dim",
        "dims",
        "NAME=SPEC",
        _pairs("batch=1..32"),
        "Sizes of a dim, or of INPUT:AXIS: 1..32, 1.., 1,8, 32..1024:32, past+new.",
    ),
    _repeated("--where", "where", "FORMULA", tuple, "A condition on several dims: 'past + new <= 1024'."),
    click.option(
        "--min-dim", type=click.IntRange(0), metavar="N", help="Smallest size of any other dim.  [default: 0]"
    ),
    _repeated("--values", "values", "INPUT=SPEC", _pairs("ids=0..99"), "Values of an input: 0..99, 8000,16000, 1.0."),
    click.option("--config", type=PATH, metavar="FILE", help="Read this file.  [default: the nearest shapefuzz.toml]"),
    click.option("--no-config", is_flag=True, help="Read no shapefuzz.toml."),
)
samples = _repeated(
    "--sample",
    "samples",
    "FILE",
    tuple,
    "A real input: a picture, audio, .npz, .npy, .pb, a test_data_set folder, or Polygraphy's .json.",
    type=PATH,
)
runtime = together(
    click.option("--target", metavar="T", help="cpu (the default), cuda, webgpu, any provider's name, or openvino."),
    click.option("--python", metavar="EXE", help="Run the target in this interpreter's environment."),
    _repeated("--custom-ops", "custom_ops", "LIB", tuple, "A library of custom operators.", type=PATH),
    _duration("--timeout", "Time limit of one case.  [default: 10s]"),
    click.option(
        "--memory",
        metavar="SIZE",
        callback=_parsed(quantities.parse_bytes),
        help="Memory limit of one case.  [default: 4G]",
    ),
)
relax = _repeated("--relax", "relax", "INPUT:AXIS", tuple, "Treat a fixed axis as dynamic, to learn what stops it.")
verdicts = together(
    click.option(
        "--compare",
        metavar="T",
        help="Hold each case against a target, litert:FILE, onnx:FILE, python:FILE:NAME, or none.",
    ),
    click.option("--compare-python", metavar="EXE", help="Run what is compared in this interpreter's environment."),
    _repeated("--checks", "checks", "KIND,...", _checks, "Report only these kinds of finding."),
    click.option("--strict/--no-strict", default=None, help="Warnings fail too."),
    click.option(
        "--atol",
        callback=_parsed(quantities.parse_tolerance),
        metavar="X",
        help="Absolute tolerance when results are compared.",
    ),
    click.option(
        "--rtol",
        callback=_parsed(quantities.parse_tolerance),
        metavar="X",
        help="Tolerance as a share of a result's largest value.",
    ),
)
crashes = click.option("--crashes", type=PATH, metavar="DIR", help="Where cases are saved.  [default: crashes]")
saving = together(_duration("--reduce-time", "Time to reduce each finding.  [default: 20s]"), crashes)
profile_time = _duration("--time", "Start no run that would end later than this.  [default: 3m]")
# Every command that writes reports has this one, so the guard of them all goes with it.
report_json = together(click.option("--report-json", type=PATH, metavar="FILE", help="Write a JSON report."), guarded)
report_html = click.option("--report-html", type=PATH, metavar="FILE", help="Write a report as one HTML page.")
report_data = together(
    report_json, click.option("--report-junit", type=PATH, metavar="FILE", help="Write a JUnit XML report.")
)
report_files = together(report_data, report_html)
