"""Turns a picture or a recording into an input. A signature says little of how, so what was assumed is returned too."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypothesis_onnx.errors import InputError, listing
from hypothesis_onnx.inputs.sizes import SizeSet
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.model.signature import Declared, Port

# Pillow knows more, and for some of those it starts other programs.
_PICTURE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# A fixed axis that is shorter holds coordinates or features, and no side of a picture.
_SHORTEST_SIDE = 8
_RANK_WITH_CHANNELS = 3
_MOST_AUDIO_CHANNELS = 2
# A fixed axis that is shorter holds settings or features. This is 10 ms at 16 kHz, or 20 ms at 8 kHz.
_SHORTEST_CHUNK = 160
_PICTURE_NAME = re.compile(r"image|img|pixel|frame|picture", re.IGNORECASE)
_AUDIO_NAME = re.compile(r"audio|wav|speech|signal|pcm", re.IGNORECASE)
_CHANNELS_NAME = re.compile(r"c|ch|.*channel.*", re.IGNORECASE)
_RATE_NAME = re.compile(r"sr|fs|rate|sampl(e|ing)_?rate", re.IGNORECASE)


class Scale(NamedTuple):
    """The numbers for black and white, or for the two extremes of a wave."""

    low: float
    high: float
    stated: bool = False


@dataclass(frozen=True)
class Picture:
    file: Path
    input: str
    shape: tuple[int, ...]
    # A letter for each axis: C, H, W, or N for any other.
    layout: str
    channels: int
    scale: Scale
    # Width and height, in the file and as they are fed.
    file_size: tuple[int, int]
    size: tuple[int, int]


@dataclass(frozen=True)
class Recording:
    file: Path
    input: str
    shape: tuple[int, ...]
    file_channels: int
    channels: int
    scale: Scale
    file_rate: int
    rate: int
    # The input that is told the rate, if the model has one.
    rate_input: str | None
    # In samples at the rate that is fed: of the whole recording, and after cutting or padding.
    whole_length: int
    length: int


Assumption = Picture | Recording


class Stated(NamedTuple):
    """The user's specs. Those that are malformed count for nothing here, and are refused where they are applied."""

    values: Mapping[str, str]
    dims: Mapping[str, str]

    def scale(self, port: Port, default: Scale) -> Scale:
        try:
            low, high = map(float, self.values.get(port.name, "").split("..", 1))
        except ValueError:
            return default
        return Scale(low, high, stated=True)

    def size(self, port: Port, shape: tuple[Declared, ...], axis: int, wanted: int) -> int:
        """The nearest size that an axis may have."""
        if isinstance(declared := shape[axis], int):
            return declared
        names = (declared, f"{port.name}:{axis}", f"{port.name}:{axis - len(shape)}")
        specs = [spec for name, spec in self.dims.items() if name in names]
        return _nearest(specs[-1] if specs else "", wanted)


def _nearest(spec: str, wanted: int) -> int:
    try:
        return max(1, sizes.nearest(wanted)) if (sizes := SizeSet.parse(spec)) else wanted
    except ValueError:
        return wanted


def read_picture(path: Path, inputs: tuple[Port, ...], stated: Stated) -> tuple[Feed, Assumption]:
    port, layout = _choose(path, inputs, _picture_layout, _PICTURE_NAME, "a picture, such as [batch, 3, height, width]")
    declared = port.shape or (None,) * len(layout)
    channels = stated.size(port, declared, layout.index("C"), 3) if "C" in layout else 1
    if channels not in _MODES:
        raise InputError(f"sample {path}: a picture cannot fill {channels} channels. Allow 1, 3 or 4.")
    planes = _planes(path, _MODES[channels])
    height, width = planes.shape[1:]
    if (name := declared[layout.index("H")]) and name == declared[layout.index("W")]:
        height = width = min(height, width)
    wanted = {"N": 1, "C": channels, "H": height, "W": width}
    shape = tuple(stated.size(port, declared, axis, wanted[letter]) for axis, letter in enumerate(layout))
    size = shape[layout.index("W")], shape[layout.index("H")]
    integers = Scale(-128, 127) if port.type_name == "int8" else Scale(0, 255)
    scale = stated.scale(port, Scale(0, 1) if port.is_float else integers)
    array = _arranged(_scaled(_resized(planes, size), scale, port), "CHW", layout, shape)
    file_size = planes.shape[2], planes.shape[1]
    return {port.name: array}, Picture(path, port.name, shape, layout, channels, scale, file_size, size)


def _picture_layout(port: Port) -> str | None:
    if port.type_name in ("int32", "int64") and len(port.shape or ()) < _RANK_WITH_CHANNELS:  # ids, or a mask
        return None
    if port.shape is None:
        return "NCHW" if port.is_float else "NHWC"
    endings = ("CHW", "HWC", "CNHW", "HW") if port.is_float else ("HWC", "CHW", "CNHW", "HW")
    layouts = [ending.rjust(len(port.shape), "N") for ending in endings if len(ending) <= len(port.shape)]
    evidence = {layout: _evidence_for(layout, port.shape) for layout in layouts}
    return max((layout for layout in layouts if evidence[layout]), key=evidence.__getitem__, default=None)


def _evidence_for(layout: str, shape: tuple[Declared, ...]) -> int:
    """How well the axes suit a picture's layout, from 0 for not at all."""
    sizes = dict(zip(layout, shape, strict=True))
    if any(isinstance(side := sizes[letter], int) and side < _SHORTEST_SIDE for letter in "HW"):
        return 0
    if "C" not in sizes:  # a free height over a fixed width is a table, or a sequence of features
        is_table = isinstance(sizes["W"], int) and not isinstance(sizes["H"], int)
        return 0 if is_table or len(shape) > _RANK_WITH_CHANNELS else 2 if isinstance(sizes["W"], int) else 1
    if isinstance(channels := sizes["C"], int):
        return 5 if channels == 3 else 4 if channels in _MODES else 0
    return 3 if _CHANNELS_NAME.fullmatch(channels or "") else int(len(shape) > _RANK_WITH_CHANNELS)


def _planes(path: Path, mode: str) -> Array:
    """Channels, rows and columns from 0 to 1, as a viewer shows them: upright, and on white where it is clear."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_PICTURE_FORMATS) as opened:
            picture = ImageOps.exif_transpose(opened) or opened
    except Image.DecompressionBombError:
        raise InputError(f"sample {path} has too many pixels to be read safely. Scale it down.") from None
    if picture.mode.startswith("I"):  # 16 bits, which Pillow would clip and not scale
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.stack([np.asarray(band, np.float32) for band in picture.convert(mode).split()]) / 255


def _resized(planes: Array, size: tuple[int, int]) -> Array:
    from PIL import Image

    return np.stack([np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)) for plane in planes])


def read_recording(path: Path, inputs: tuple[Port, ...], stated: Stated) -> tuple[Feed, Assumption]:
    import soundfile

    port, layout = _choose(path, inputs, _audio_layout, _AUDIO_NAME, "a waveform, such as [batch, samples]")
    with path.open("rb") as file:
        try:
            frames, file_rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string.rstrip(".")) from None
    if not frames.size:
        raise InputError(f"sample {path} holds no sound. Give a longer recording.")
    told = next((other for other in inputs if other.fixed_count == 1 and _RATE_NAME.fullmatch(other.name)), None)
    rate = _nearest(stated.values.get(told.name, "") if told else "", file_rate)
    whole_length = max(1, round(len(frames) * rate / file_rate))
    declared = port.shape or (None,) * len(layout)
    wanted = {"N": 1, "C": 1, "T": whole_length}
    shape = tuple(stated.size(port, declared, axis, wanted[letter]) for axis, letter in enumerate(layout))
    channels, length = shape[layout.index("C")] if "C" in layout else 1, shape[layout.index("T")]
    waves = frames.T if frames.shape[1] == channels else frames.T.mean(axis=0, keepdims=True)
    if rate != file_rate:
        waves = np.fft.irfft(np.fft.rfft(waves), whole_length) * whole_length / len(frames)
    waves = np.pad(waves[:, :length], [(0, 0), (0, max(0, length - whole_length))])
    scale = stated.scale(port, Scale(-1, 1) if port.is_float else Scale(-(2**15), 2**15 - 1))
    scaled = _scaled((waves.astype(np.float64) + 1) / 2, scale, port)
    feed = {port.name: _arranged(scaled, "CT", layout, shape)}
    if told:
        feed[told.name] = np.full([1] * len(told.shape or ()), rate)
    rates = (file_rate, rate, told.name if told else None)
    return feed, Recording(path, port.name, shape, frames.shape[1], channels, scale, *rates, whole_length, length)


def _audio_layout(port: Port) -> str | None:
    """T is for time. A spectrogram has no such layout, since its bands are neither batch nor channels."""

    def is_few(size: Declared) -> bool:
        return isinstance(size, int) and size <= _MOST_AUDIO_CHANNELS

    def is_time(size: Declared) -> bool:
        return not isinstance(size, int) or size >= _SHORTEST_CHUNK

    if not (port.is_float or port.type_name == "int16"):
        return None
    match port.shape:
        case [time] if is_time(time):
            return "T"
        case [*batch, time, channels] if len(batch) <= 1 and is_few(channels) and is_time(time):
            return "N" * len(batch) + "TC"
        case [first, time] if is_time(time):
            return "CT" if first == _MOST_AUDIO_CHANNELS else "NT"
        case [_, channels, time] if is_time(time):
            is_named = isinstance(channels, str) and _CHANNELS_NAME.fullmatch(channels)
            return "NCT" if is_few(channels) or is_named else None
    return "NT" if port.shape is None else None


def _choose(
    path: Path, inputs: tuple[Port, ...], layout_of: Callable[[Port], str | None], name: re.Pattern[str], form: str
) -> tuple[Port, str]:
    """The input that the file is named after, or else the one that suits it best."""
    numeric = [port for port in inputs if port.container == "tensor" and port.type_name not in ("string", "bool")]
    layouts = {port: layout for port in numeric if (layout := layout_of(port))}
    if not layouts:
        have = ", ".join(f"{port.name} is {port}" for port in inputs[:3]) or "it has none"
        raise InputError(
            f"sample {path}: no input of the model has the shape of {form}; {have}. "
            "Prepare it as your application does, and save the result as .npz."
        )

    def suitability(port: Port) -> tuple[bool, ...]:
        sizes = dict(zip(layouts[port], port.shape or (), strict=False))
        has_free_length = "T" in sizes and not isinstance(sizes["T"], int)
        is_mask = "mask" in port.name.lower()
        return port.name == path.stem, not is_mask, sizes.get("C") == 3, bool(name.search(port.name)), has_free_length

    best = [port for port in layouts if suitability(port) == max(map(suitability, layouts))]
    if len(best) > 1:
        names = listing(port.name for port in best)
        raise InputError(f"sample {path} does not say which of {names} it is. Name the file after one, or use .npz.")
    return best[0], layouts[best[0]]


def _scaled(shares: Array, scale: Scale, port: Port) -> Array:
    values = scale.low + np.clip(shares, 0, 1) * (scale.high - scale.low)
    return np.asarray(values if port.is_float else np.floor(values + 0.5))


def _arranged(array: Array, axes: str, layout: str, shape: tuple[int, ...]) -> Array:
    """An array whose axes have these letters, in the layout's order and repeated along its other axes."""
    ordered = np.einsum(f"{axes}->{layout.replace('N', '')}", array)
    spread = np.expand_dims(ordered, [axis for axis, letter in enumerate(layout) if letter == "N"])
    return np.ascontiguousarray(np.broadcast_to(spread, shape))


READERS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"), read_picture),
    **dict.fromkeys((".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"), read_recording),
}
