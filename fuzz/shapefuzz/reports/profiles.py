"""A profile in words, for the terminal, the page and JSON."""

import dataclasses

from rich.text import Text

from shapefuzz.core.profiles import SPARE, DimProfile, Profile
from shapefuzz.core.text import printable
from shapefuzz.reports import files
from shapefuzz.reports.phrases import inputs_text
from shapefuzz.reports.screen import Screen, table
from shapefuzz.reports.serving import settings_of

TITLES = {"trtexec": "trtexec", "onnxruntime": "ONNX Runtime's TensorRT provider", "triton": "Triton's config.pbtxt"}
_BOUNDS = {
    "memory": f"{{too_large}} does not fit in {{limit}} with {SPARE:.0%} to spare",
    "graph": "the graph takes no more",
    "range": "your range ends there",
    "time": "the next sizes were not run, for lack of --timeout or --time",
    "error": "{too_large} fails; `shapefuzz run` shows why",
    "search": "no larger size was looked at",
}
_POWERS = {2: "the square", 3: "the cube"}


def memory_text(size: float) -> str:
    """In the units of --memory."""
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.{0 if size >= 10 * 2**20 else 1}f} MiB"


def time_text(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def size_text(label: str, size: int) -> str:
    """A dim that is called after its axis ends in a number."""
    return f"{label} = {size}" if label[-1:].isdigit() else f"{label} {size}"


def at_text(profile: Profile, but: str | None = None) -> str:
    return ", ".join(size_text(label, size) for label, size in profile.at.items() if label != but)


def summary(profile: Profile) -> str:
    at = f" at {at_text(profile)}" if profile.at else ""
    return f"{time_text(profile.cost.seconds)} and {memory_text(profile.cost.memory)}{at}"


def findings(profile: Profile, label: str, dim: DimProfile) -> list[tuple[str, str]]:
    bound = _BOUNDS[dim.bound].format(too_large=dim.too_large, limit=memory_text(profile.memory_limit))
    bound += f"; {dim.too_large} is too large" * bool(dim.too_large and dim.bound == "time")
    predicted = f"; memory and the graph should allow about {dim.predicted}" if dim.predicted else ""
    rows = [("largest", f"{size_text(label, dim.largest)} ran; {bound}{predicted}")]
    if grows := dim.growth:
        power = _POWERS.get(grows.power, f"power {grows.power}")
        rows += [
            ("growth", f"{power} of {label}: {grows.op} {grows.node!r} gives {list(grows.shape)} at {dim.largest}")
        ]
    return rows


def corners(profile: Profile) -> list[tuple[str, str]]:
    plan = profile.serving
    rows = [
        (corner, inputs_text({name: str(list(shapes[name])) for name in plan.dynamic}))
        for corner, shapes in plan.shapes.items()
    ]
    return [*rows, *[("where", plan.condition or "")] * bool(plan.condition)] if plan.dynamic else []


def notes(profile: Profile) -> list[str]:
    loaded = memory_text(profile.loaded_memory)
    memory = (
        f"Memory is the peak with the runtime's default settings, on top of {loaded} for the runtime and the model."
        if profile.memory_is_measured
        else "A device's memory cannot be measured, so each figure is the graph's own estimate, without the weights."
    )
    size_inputs = [
        f"The value of {name!r} decides a shape or a branch. It was not varied, and TensorRT may need its range too."
        for name in profile.serving.size_inputs
    ]
    return [memory, *size_inputs, *profile.notes]


def show_profile(screen: Screen, profile: Profile) -> None:
    def fields(rows: list[tuple[str, str]]) -> list[Text]:
        return [line for label, text in rows for line in screen.field(f"  {label:9}", text, "dim")]

    lines = [Text.assemble((printable(profile.model), "bold"), (f"   {profile.target}", "dim")), Text()]
    lines += fields([("usual", summary(profile))])
    for label, dim in profile.dims.items():
        rows = [
            (str(cost.size), time_text(cost.seconds), memory_text(cost.memory), "" if cost.measured else "predicted")
            for cost in dim.costs
            if cost.measured or cost.size > dim.largest
        ]
        others = at_text(profile, but=label)
        lines += [Text(), *table([(label, "time", "memory", others and f"at {others}"), *rows], ["", "", "", "dim"])]
        lines += fields(findings(profile, label, dim))
    lines += [Text(), *fields(corners(profile))] if corners(profile) else []
    for name, setting in settings_of(profile).items():
        said = setting.text or f"none, since {setting.why_not}"
        lines += [
            Text(),
            Text(f"  {TITLES[name]}", "dim"),
            *(Text(f"    {printable(row)}") for row in said.split("\n")),
        ]
    screen.show([*lines, Text(), *fields([("note", note) for note in notes(profile)])])


def json_text(profile: Profile) -> str:
    entry = dataclasses.asdict(profile) | {name: setting.text for name, setting in settings_of(profile).items()}
    return files.json_text("profile", entry)
