"""Everything that a user can choose about the test of one model.

Each setting is declared here once, as a field of `Settings` with an `Option`. The flags (cli/options.py) and the keys
of shapefuzz.toml (config/keys.py) are both made from these declarations.
"""

import dataclasses
import enum
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from shapefuzz.core.pipelines import Pipeline
from shapefuzz.core.targets import Target

# More threads than this slow the small cases that make up most of a search.
_MOST_THREADS = 4


class Form(enum.Enum):
    """How a setting's value is written. Flags and keys each have one reader for each form."""

    SWITCH = enum.auto()
    WHOLE_NUMBER = enum.auto()
    POSITIVE_NUMBER = enum.auto()
    TOLERANCE = enum.auto()
    DURATION = enum.auto()
    BYTES = enum.auto()
    NAME = enum.auto()
    NAMES = enum.auto()
    PATH = enum.auto()
    PATHS = enum.auto()
    # Text that may hold a path, such as a target or an interpreter.
    LOCATION = enum.auto()
    CONDITIONS = enum.auto()
    CHECKS = enum.auto()
    SIZES_BY_DIM = enum.auto()
    VALUES_BY_INPUT = enum.auto()
    REASONS_BY_ID = enum.auto()
    SOURCES_BY_INPUT = enum.auto()


class Group(enum.Enum):
    """The flags that a command takes or leaves together."""

    BUDGET = enum.auto()
    RANGES = enum.auto()
    SAMPLES = enum.auto()
    RELAX = enum.auto()
    PIPELINES = enum.auto()
    VERDICTS = enum.auto()
    RUNTIME = enum.auto()
    REDUCING = enum.auto()
    CRASHES = enum.auto()


@dataclass(frozen=True)
class Option:
    """How a user gives a setting."""

    form: Form
    # The flag and its placeholder, as in "--seed N". A setting without one is only a key.
    usage: str = ""
    group: Group | None = None
    help: str = ""
    # What the value is called once it is read. By default it is the name of the field.
    name: str = ""
    # The key in shapefuzz.toml. By default it is the name, with - for _.
    key: str = ""


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    """The settings of one model. Within a group, --help lists the flags in the order of the fields."""

    # With neither `time` nor `max_cases`, the search picks a budget that suits the model.
    time: Annotated[
        float | None,
        Option(Form.DURATION, "--time T", Group.BUDGET, "Search each model for this long: 5, 90s, 8h."),
    ] = None
    max_cases: Annotated[
        int | None,
        Option(Form.POSITIVE_NUMBER, "--max-cases N", Group.BUDGET, "End each search after this many cases."),
    ] = None
    seed: Annotated[
        int,
        Option(Form.WHOLE_NUMBER, "--seed N", Group.BUDGET, "Seed of the random cases.  [default: 0]"),
    ] = 0
    jobs: Annotated[
        int,
        Option(Form.POSITIVE_NUMBER, "--jobs N", Group.BUDGET, "Workers to run at once.  [default: 1]"),
    ] = 1

    dims: Annotated[
        Mapping[str, str],
        Option(
            Form.SIZES_BY_DIM,
            "--dim NAME=SPEC",
            Group.RANGES,
            "Sizes of a dim, or of INPUT:AXIS: 1..32, 1.., 1,8, 32..1024:32, past+new.",
        ),
    ] = field(default_factory=dict)
    where: Annotated[
        tuple[str, ...],
        Option(Form.CONDITIONS, "--where FORMULA", Group.RANGES, "A condition on several dims: 'past + new <= 1024'."),
    ] = ()
    min_dim: Annotated[
        int,
        Option(Form.WHOLE_NUMBER, "--min-dim N", Group.RANGES, "Smallest size of any other dim.  [default: 0]"),
    ] = 0
    values: Annotated[
        Mapping[str, str],
        Option(
            Form.VALUES_BY_INPUT, "--values INPUT=SPEC", Group.RANGES, "Values of an input: 0..99, 8000,16000, 1.0."
        ),
    ] = field(default_factory=dict)
    # None leaves the batch to be inferred, and the text "none" says that the model has no batch.
    batch_dim: Annotated[
        str | None,
        Option(
            Form.NAME,
            "--batch-dim NAME",
            Group.RANGES,
            "The dim or INPUT:AXIS that is the batch, or none.  [default: inferred]",
        ),
    ] = None
    masks: Annotated[
        tuple[str, ...],
        Option(
            Form.NAMES, "--mask INPUT", Group.RANGES, "An input that marks padding.  [default: inferred]", key="mask"
        ),
    ] = ()
    samples: Annotated[
        tuple[Path, ...],
        Option(
            Form.PATHS,
            "--sample FILE",
            Group.SAMPLES,
            "A real input: a picture, audio, .npz, .npy, .pb, a test_data_set folder, or Polygraphy's .json.",
        ),
    ] = ()
    relax: Annotated[
        tuple[str, ...],
        Option(
            Form.NAMES,
            "--relax INPUT:AXIS",
            Group.RELAX,
            "Treat a fixed axis as dynamic: run shows what stops it, and fix frees it.",
        ),
    ] = ()

    pipelines: Annotated[
        bool,
        Option(
            Form.SWITCH,
            "--pipelines/--no-pipelines",
            Group.PIPELINES,
            "Test files that feed each other as one model.  [default: on]",
        ),
    ] = True
    # For FILE:INPUT, the FILE:OUTPUT that feeds it, or "none".
    links: Annotated[Mapping[str, str], Option(Form.SOURCES_BY_INPUT)] = field(default_factory=dict)

    compare: Annotated[
        Target | None,
        Option(
            Form.LOCATION,
            "--compare T",
            Group.VERDICTS,
            "Hold each case against a target, litert:FILE, onnx:FILE, python:FILE:NAME, or none.",
        ),
        Option(
            Form.LOCATION,
            "--compare-python EXE",
            Group.VERDICTS,
            "Run what is compared in this interpreter's environment.",
            name="compare_python",
        ),
    ] = None
    # None means every kind.
    checks: Annotated[
        frozenset[str] | None,
        Option(Form.CHECKS, "--checks KIND,...", Group.VERDICTS, "Report only these kinds of finding."),
    ] = None
    strict: Annotated[
        bool,
        Option(Form.SWITCH, "--strict/--no-strict", Group.VERDICTS, "Warnings fail too."),
    ] = False
    # None leaves a tolerance to the graph's narrowest float type.
    atol: Annotated[
        float | None,
        Option(Form.TOLERANCE, "--atol X", Group.VERDICTS, "Absolute tolerance when results are compared."),
    ] = None
    rtol: Annotated[
        float | None,
        Option(Form.TOLERANCE, "--rtol X", Group.VERDICTS, "Tolerance as a share of a result's largest value."),
    ] = None
    # The reason for each accepted finding, by id.
    known: Annotated[Mapping[str, str], Option(Form.REASONS_BY_ID)] = field(default_factory=dict)

    target: Annotated[
        Target,
        Option(
            Form.LOCATION,
            "--target T",
            Group.RUNTIME,
            "cpu (the default), cuda, webgpu, any provider's name, or openvino.",
        ),
        Option(
            Form.LOCATION,
            "--python EXE",
            Group.RUNTIME,
            "Run the target in this interpreter's environment.",
            name="python",
        ),
    ] = field(default_factory=Target)
    custom_ops: Annotated[
        tuple[Path, ...],
        Option(Form.PATHS, "--custom-ops LIB", Group.RUNTIME, "A library of custom operators."),
    ] = ()
    timeout: Annotated[
        float,
        Option(Form.DURATION, "--timeout T", Group.RUNTIME, "Time limit of one case.  [default: 10s]"),
    ] = 10.0
    # The bytes that a job may take on top of the model's weights. A project lowers this default where little is free.
    memory: Annotated[
        int,
        Option(
            Form.BYTES,
            "--memory SIZE",
            Group.RUNTIME,
            "Memory limit beyond the weights.  [default: 4G, or less where little is free]",
        ),
    ] = 4 * 2**30

    reduce_time: Annotated[
        float,
        Option(Form.DURATION, "--reduce-time T", Group.REDUCING, "Time to reduce each finding.  [default: 20s]"),
    ] = 20.0
    crashes: Annotated[
        Path,
        Option(Form.PATH, "--crashes DIR", Group.CRASHES, "Where cases are saved.  [default: crashes]"),
    ] = Path("crashes")

    # No user sets the fields below. A model's cases are filed under its path from the project's folder.
    project: Path = Path()
    # Whether the user chose `memory`. Otherwise a fuzz run keeps to less.
    has_stated_memory: bool = False
    # What the report must say about how the config and the models were found and read.
    notes: tuple[str, ...] = ()
    # Set where the model is a pipeline. Its path is then that of the folder.
    pipeline: Pipeline | None = None

    def wants(self, kind: str) -> bool:
        """Whether findings of this kind are to be reported."""
        return self.checks is None or kind in self.checks

    @property
    def threads(self) -> int:
        """How many threads the runtime of each job may use."""
        return max(1, min(_MOST_THREADS, core_count() // self.jobs))


def _declared_options() -> tuple[Option, ...]:
    """The options of all fields, with their default names and keys filled in."""
    options = []
    for setting in dataclasses.fields(Settings):
        for option in getattr(setting.type, "__metadata__", ()):
            name = option.name or setting.name
            options.append(dataclasses.replace(option, name=name, key=option.key or name.replace("_", "-")))
    return tuple(options)


OPTIONS = _declared_options()
