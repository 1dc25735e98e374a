"""Says what was assumed to turn a picture or a recording into an input."""

from hypothesis_onnx.inputs.media import Assumption, Picture, Recording
from shapefuzz.core.text import count, shell_word, shortened

_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


def assumption_note(assumed: Assumption) -> str:
    """Return the note that says how a file became an input, and how to state another scale for it."""
    scale = assumed.scale
    steps = _picture_steps(assumed) if isinstance(assumed, Picture) else _recording_steps(assumed)
    fed = f"{assumed.file} was fed as {shortened(assumed.input)}{list(assumed.shape)}: {', '.join(steps)}."
    if scale.stated:
        return f"{fed} Its values are scaled to {scale.low:g}..{scale.high:g}, as you said."
    flag = f"--values {shell_word(f'{assumed.input}=LOW..HIGH')}"
    return f"{fed} A scale of {scale.low:g}..{scale.high:g} was assumed; for another, add {flag}."


def _picture_steps(picture: Picture) -> list[str]:
    steps = [picture.layout, _COLOURS[picture.channels]]
    if picture.size != picture.file_size:
        steps.append("resized from {} x {} to {} x {}".format(*picture.file_size, *picture.size))
    return steps


def _recording_steps(recording: Recording) -> list[str]:
    """Return a phrase for each thing that was kept or changed in a recording: its channels, rate and length."""
    steps = [count(recording.channels, "channel")]
    if recording.channels != recording.file_channels:
        steps[0] += f" made from {recording.file_channels}"
    if recording.rate == recording.file_rate:
        steps.append(f"at the file's own {recording.rate} Hz")
    else:
        steps.append(f"resampled from {recording.file_rate} to {recording.rate} Hz")
    if recording.rate_input:
        steps[-1] += f" with {recording.rate_input} = {recording.rate}"
    if recording.length != recording.whole_length:
        change = "cut" if recording.length < recording.whole_length else "padded with silence"
        steps.append(f"{change} from {recording.whole_length} to {recording.length} samples")
    return steps
