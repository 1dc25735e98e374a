"""Puts a profile into words. The terminal and the HTML page show the same rows."""

import dataclasses

from rich.text import Text

from shapefuzz.core.profiles import SPARE, Cliff, DimLimit, DimProfile, Growth, Profile
from shapefuzz.core.text import byte_size, count, first_of, printable, shortened
from shapefuzz.reports import files
from shapefuzz.reports.screen import Screen, table
from shapefuzz.reports.serving import Setting, settings_of

# A short label, and the text beside it.
Row = tuple[str, str]

TITLES = {"trtexec": "trtexec", "onnxruntime": "ONNX Runtime's TensorRT provider", "triton": "Triton's config.pbtxt"}
_CORNER_MEANINGS = {"min": "min (smallest)", "opt": "opt (usual)", "max": "max (largest)"}
_POWERS = {2: "the square", 3: "the cube"}
# A longer setting, as for a decoder with dozens of cache inputs, would push the measurements off the screen.
_LONGEST_SETTING = 1500
_MOST_DIMS_SHOWN = 6
_MOST_INPUTS_NAMED = 8
# What each new shape costs is easier to grasp for this many of them.
_MANY_SHAPES = 10_000


def memory_text(size: float) -> str:
    """An amount of memory, in the units of --memory."""
    if size >= 2**30:
        return f"{size / 2**30:.2f} GiB"
    decimals = 0 if size >= 10 * 2**20 else 1
    return f"{size / 2**20:.{decimals}f} MiB"


def time_text(seconds: float) -> str:
    milliseconds = seconds * 1000
    return f"{seconds:,.1f} s" if round(milliseconds) >= 1000 else f"{milliseconds:.3g} ms"


def size_text(label: str, size: int) -> str:
    """A dim with its size. One that is named after its axis, as `x:0` is, needs a sign between the two numbers."""
    return f"{label} = {size}" if label[-1:].isdigit() else f"{label} {size}"


def at_text(profile: Profile, but: str | None = None) -> str:
    """The usual sizes of all dims but one."""
    sizes = [size_text(label, size) for label, size in profile.at.items() if label != but]
    return first_of(sizes, _MOST_DIMS_SHOWN)


def summary(profile: Profile) -> str:
    """The sentence that says what the figures are."""
    if profile.callers == 1:
        return "Time and peak memory of one request."
    return f"Time and peak memory of {profile.callers} requests that run at once."


def corner_table(profile: Profile) -> list[tuple[str, str, str, str]]:
    """The measurements at the min, opt and max sizes, under their heading."""
    plan = profile.serving
    rows = [("input", "time", "memory", "sizes")]
    meanings = _CORNER_MEANINGS if profile.dims else {"opt": "fixed"}
    for corner, meaning in meanings.items():
        sizes = [size_text(label, size) for label, size in plan.sizes[corner].items()]
        cost = plan.costs[corner]
        sizes_text = first_of(sizes, _MOST_DIMS_SHOWN) or "as the model declares them"
        rows.append((meaning, time_text(cost.seconds), memory_text(cost.memory), sizes_text))
    return rows


def corner_remarks(profile: Profile) -> list[Row]:
    """What a process needs in all, why the max is not larger, and what a session keeps."""
    plan = profile.serving
    rows = [("total", _total_text(profile))]
    by_default = []
    for label, limit in plan.max_limits.items():
        size = size_text(label, limit.largest)
        if limit.bound == "search":
            by_default.append(size)
        else:
            rows.append(("max", f"ends at {size}; {_bound_text(profile, limit)}"))
    if by_default:
        sizes = first_of(by_default, _MOST_DIMS_SHOWN)
        rows.append(("max", f"ends at {sizes} only by default; give the sizes that you will serve with --dim"))
    if plan.condition:
        rows.append(("where", f"sizes from min to max must also keep to {plan.condition}"))
    return rows + _retention_rows(profile)


def _total_text(profile: Profile) -> str:
    if not profile.memory_is_measured:
        return "a device's memory cannot be measured, so each figure is estimated from the graph, without the weights"
    total = memory_text(profile.loaded_memory + profile.serving.costs["max"].memory)
    at_max = " at max" if profile.dims else ""
    return f"{total}{at_max}, with the {memory_text(profile.loaded_memory)} that the runtime and the loaded model take"


def _retention_rows(profile: Profile) -> list[Row]:
    """Return the rows on memory that a session keeps after its runs, each with the option that prevents it."""
    rows = []
    if idle := profile.idle_memory:
        if idle.by_default is None:
            by_default = f"goes over the limit of {memory_text(profile.memory_limit)}"
            without_arena = f"stays within it, and keeps {memory_text(idle.without_arena)} when idle"
        else:
            by_default = f"keeps {memory_text(idle.by_default)} even when idle"
            without_arena = f"keeps {memory_text(idle.without_arena)}"
        inputs = f"{idle.shapes} sizes that rise to max" if idle.shapes > 1 else "this input"
        text = f"after {inputs}, a default session {by_default}; "
        text += f"with the session option enable_cpu_mem_arena = False it {without_arena}"
        rows.append(("keeps", text))
    if per_shape := profile.memory_per_shape:
        for_many = memory_text(_MANY_SHAPES * per_shape.memory)
        text = f"a default session keeps about {byte_size(per_shape.memory)} for each input shape that it has seen, "
        text += f"or {for_many} for {_MANY_SHAPES:,} shapes; the session option enable_mem_pattern = False stops that"
        rows.append(("keeps", text))
    return rows


def dim_remarks(profile: Profile, label: str, dim: DimProfile) -> list[Row]:
    """How far a dim can go, and what is odd about its cost."""
    largest = f"{size_text(label, dim.largest)} ran; {_bound_text(profile, dim)}"
    if dim.predicted:
        largest += f"; {dim.predicted} is predicted to fit the memory"
    rows = [("largest", largest)]
    if dim.growth:
        rows.append(("growth", _growth_text(label, dim.largest, dim.growth)))
    if dim.cliff:
        rows.append(("cliff", _cliff_text(label, dim.cliff)))
    return rows


def _bound_text(profile: Profile, limit: DimLimit) -> str:
    """Say what stopped a dim from growing further, so that a reader knows whether its limit can be raised."""
    match limit.bound:
        case "memory":
            return f"{limit.too_large} does not fit in {memory_text(profile.memory_limit)} with {SPARE:.0%} to spare"
        case "graph":
            return "the model takes no larger size"
        case "range":
            return "your range ends there"
        case "declared":
            return "the range that the model declares ends there"
        case "time":
            text = "larger sizes need more --timeout or --time"
            return f"{text}, and {limit.too_large} is too large" if limit.too_large else text
        case "error":
            return f"{limit.too_large} fails, and `shapefuzz run` shows why"
        case "search":
            return "no larger size was looked at"


def _growth_text(label: str, size: int, growth: Growth) -> str:
    power = _POWERS.get(growth.power, f"power {growth.power}")
    node = f"{growth.op} {shortened(growth.node)!r}"
    return f"a tensor grows with {power} of {label}: {node} gives {list(growth.shape)} at {size}"


def _cliff_text(label: str, cliff: Cliff) -> str:
    """Say how much slower one size of a dim is than its neighbour, and which nodes take the extra time."""
    ratio = cliff.slow_seconds / cliff.fast_seconds
    text = f"{size_text(label, cliff.slow_size)} takes {ratio:.1f} times as long as {cliff.fast_size}"
    if cliff.nodes:
        text += f"; most of the extra time goes to {cliff.nodes.op} {shortened(cliff.nodes.node)!r}"
        if cliff.nodes.others:
            text += f" and {count(cliff.nodes.others, 'other node')}"
    return text


def notes(profile: Profile) -> list[str]:
    """Return the profile's notes, after a warning about any inputs whose values may change the cost."""
    names = [repr(shortened(name)) for name in profile.serving.size_inputs]
    if not names:
        return list(profile.notes)
    size_note = (
        f"The values of {first_of(names, _MOST_INPUTS_NAMED)} decide a size or a branch in the graph. They were not "
        "varied, so other values may cost more. TensorRT may need a min, opt and max for the values too."
    )
    return [size_note, *profile.notes]


def show_profile(screen: Screen, profile: Profile) -> None:
    """Print the measurements, and then the settings for servers."""
    title = Text.assemble((printable(profile.model), "bold"), (f"   {profile.target}", "dim"))
    sections = [
        [title],
        [Text(f"  {summary(profile)}")],
        [*table(corner_table(profile)), *_labelled(screen, corner_remarks(profile))],
    ]
    for label, dim in profile.dims.items():
        sections.append([*_cost_table(profile, label, dim), *_labelled(screen, dim_remarks(profile, label, dim))])
    sections.append(_labelled(screen, [("note", note) for note in notes(profile)]))
    sections += [_setting_lines(TITLES[name], setting) for name, setting in settings_of(profile).items()]

    lines: list[Text] = []
    for section in filter(None, sections):
        lines += [Text(), *section] if lines else section
    screen.show(lines)


def _labelled(screen: Screen, rows: list[Row]) -> list[Text]:
    lines = []
    for label, text in rows:
        lines += screen.field(f"  {label:9}", text, "dim")
    return lines


def _cost_table(profile: Profile, label: str, dim: DimProfile) -> list[Text]:
    """The sizes that were measured, and the predictions beyond the largest."""
    others = at_text(profile, but=label)
    rows = [(label, "time", "memory", f"at {others}" if others else "")]
    for cost in dim.costs:
        if cost.measured or cost.size > dim.largest:
            remark = "" if cost.measured else "predicted"
            rows.append((str(cost.size), time_text(cost.seconds), memory_text(cost.memory), remark))
    return table(rows, ["", "", "", "dim"])


def _setting_lines(title: str, setting: Setting) -> list[Text]:
    if setting.text is None:
        return [Text(f"  {title}: none, since {printable(setting.why_not or '')}", "dim")]
    if len(setting.text) > _LONGEST_SETTING:
        return [Text(f"  {title}: too long to show here; --report-html and --report-json hold it", "dim")]
    lines = [Text(f"    {printable(line)}") for line in setting.text.split("\n")]
    return [Text(f"  {title}", "dim"), *lines]


def json_text(profile: Profile) -> str:
    texts = {name: setting.text for name, setting in settings_of(profile).items()}
    return files.json_text("profile", dataclasses.asdict(profile) | texts)
