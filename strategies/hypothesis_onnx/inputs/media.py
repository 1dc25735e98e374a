"""Turns a picture or a recording into an input. A signature says little of how, so what was assumed is returned too.

A layout has a letter for each axis of an input: C for channels, H and W for the sides, T for time, and N for any other.
"""

import enum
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


class _Fit(enum.IntEnum):
    """How well the axes of an input suit a picture's layout."""

    NONE = 0
    POSSIBLE = 1
    FIXED_WIDTH = 2
    NAMED_CHANNELS = 3
    GREY_OR_ALPHA_CHANNELS = 4
    THREE_CHANNELS = 5


class Scale(NamedTuple):
    """The numbers for black and white, or for the two extremes of a wave."""

    low: float
    high: float
    stated: bool = False


@dataclass(frozen=True)
class Picture:
    """How a picture became an input, for the report."""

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
    """How a recording became an input, for the report."""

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
    """The user's `values` and `dims`. A malformed one is ignored here, and refused later, where it is applied."""

    values: Mapping[str, str]
    dims: Mapping[str, str]

    def scale(self, port: Port, default: Scale) -> Scale:
        """Return the range of values that the user gave for an input, or else the default."""
        try:
            low, high = map(float, self.values.get(port.name, "").split("..", 1))
        except ValueError:
            return default
        return Scale(low, high, stated=True)

    def size(self, port: Port, shape: tuple[Declared, ...], axis: int, wanted: int) -> int:
        """Return the size nearest to the wanted one that an axis may have."""
        declared = shape[axis]
        if isinstance(declared, int):
            return declared
        names = (declared, f"{port.name}:{axis}", f"{port.name}:{axis - len(shape)}")
        specs = [spec for name, spec in self.dims.items() if name in names]
        return _nearest(specs[-1], wanted) if specs else wanted

    def shape(self, port: Port, layout: str, wanted: Mapping[str, int]) -> tuple[int, ...]:
        """Return the nearest shape that an input may have, from a wanted size for each letter of its layout."""
        declared = _declared_shape(port, layout)
        return tuple(self.size(port, declared, axis, wanted[letter]) for axis, letter in enumerate(layout))


def _declared_shape(port: Port, layout: str) -> tuple[Declared, ...]:
    return port.shape or (None,) * len(layout)


def _nearest(spec: str, wanted: int) -> int:
    """Return the number nearest to the wanted one that a stated range allows. A text that is no range allows any."""
    try:
        allowed = SizeSet.parse(spec)
    except ValueError:
        return wanted
    return wanted if allowed is None else max(1, allowed.nearest(wanted))


def read_picture(path: Path, inputs: tuple[Port, ...], stated: Stated) -> tuple[Feed, Assumption]:
    """Fit a picture to the input that suits it: in that input's layout, and resized only where it has to be."""
    port, layout = _choose(path, inputs, _picture_layout, _PICTURE_NAME, "a picture, such as [batch, 3, height, width]")
    declared = _declared_shape(port, layout)
    channels = stated.size(port, declared, layout.index("C"), wanted=3) if "C" in layout else 1
    if channels not in _MODES:
        raise InputError(f"sample {path}: a picture cannot fill {channels} channels. Allow 1, 3 or 4.")
    planes = _planes(path, _MODES[channels])
    _, file_height, file_width = planes.shape

    height_axis, width_axis = layout.index("H"), layout.index("W")
    wanted = {"N": 1, "C": channels, "H": file_height, "W": file_width}
    must_be_square = declared[height_axis] and declared[height_axis] == declared[width_axis]
    if must_be_square:
        wanted["H"] = wanted["W"] = min(file_height, file_width)
    shape = stated.shape(port, layout, wanted)
    size = shape[width_axis], shape[height_axis]

    scale = stated.scale(port, _usual_picture_scale(port))
    values = _scaled(_resized(planes, size), scale, port)
    feed = {port.name: _arranged(values, "CHW", layout, shape)}
    return feed, Picture(
        file=path,
        input=port.name,
        shape=shape,
        layout=layout,
        channels=channels,
        scale=scale,
        file_size=(file_width, file_height),
        size=size,
    )


def _usual_picture_scale(port: Port) -> Scale:
    if port.is_float:
        return Scale(0, 1)
    return Scale(-128, 127) if port.type_name == "int8" else Scale(0, 255)


def _picture_layout(port: Port) -> str | None:
    """Return the layout in which an input most likely takes a picture, or None if it takes none."""
    if port.type_name in ("int32", "int64") and len(port.shape or ()) < _RANK_WITH_CHANNELS:  # ids, or a mask
        return None
    if port.shape is None:
        return "NCHW" if port.is_float else "NHWC"
    # The order settles a draw: floats usually have their channels first, and raw bytes have them last.
    endings = ("CHW", "HWC", "CNHW", "HW") if port.is_float else ("HWC", "CHW", "CNHW", "HW")
    best, best_fit = None, _Fit.NONE
    for ending in endings:
        if len(ending) <= len(port.shape):
            layout = ending.rjust(len(port.shape), "N")
            fit = _fit_of(layout, port.shape)
            if fit > best_fit:
                best, best_fit = layout, fit
    return best


def _fit_of(layout: str, shape: tuple[Declared, ...]) -> _Fit:
    """Rate how well a declared shape suits a layout. [batch, 3, h, w] suits NCHW best, and NHWC not at all."""
    sizes = dict(zip(layout, shape, strict=True))
    height, width = sizes["H"], sizes["W"]
    if any(isinstance(side, int) and side < _SHORTEST_SIDE for side in (height, width)):
        return _Fit.NONE
    if "C" not in sizes:
        # A free height over a fixed width is a table, or a sequence of features.
        is_table = isinstance(width, int) and not isinstance(height, int)
        if is_table or len(shape) > _RANK_WITH_CHANNELS:
            return _Fit.NONE
        return _Fit.FIXED_WIDTH if isinstance(width, int) else _Fit.POSSIBLE
    channels = sizes["C"]
    if channels == 3:
        return _Fit.THREE_CHANNELS
    if isinstance(channels, int):
        return _Fit.GREY_OR_ALPHA_CHANNELS if channels in _MODES else _Fit.NONE
    if _CHANNELS_NAME.fullmatch(channels or ""):
        return _Fit.NAMED_CHANNELS
    return _Fit.POSSIBLE if len(shape) > _RANK_WITH_CHANNELS else _Fit.NONE


def _planes(path: Path, mode: str) -> Array:
    """Read channels, rows and columns from 0 to 1, as a viewer shows them: upright, and on white if transparent.

    `mode` is the Pillow mode that has as many channels as the model takes, such as "L" or "RGB".
    """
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
    """Fit a recording to the input that suits it, and give its sample rate to an input that asks for one."""
    port, layout = _choose(path, inputs, _audio_layout, _AUDIO_NAME, "a waveform, such as [batch, samples]")
    waves, file_rate = _waves(path)
    file_channels, file_length = waves.shape
    rate_port = next((other for other in inputs if other.fixed_count == 1 and _RATE_NAME.fullmatch(other.name)), None)
    rate = _nearest(stated.values.get(rate_port.name, ""), file_rate) if rate_port else file_rate
    whole_length = max(1, round(file_length * rate / file_rate))
    shape = stated.shape(port, layout, {"N": 1, "C": 1, "T": whole_length})
    channels = shape[layout.index("C")] if "C" in layout else 1
    length = shape[layout.index("T")]

    if file_channels != channels:
        waves = waves.mean(axis=0, keepdims=True)
    if rate != file_rate:
        # Resample by cutting or padding the spectrum.
        waves = np.fft.irfft(np.fft.rfft(waves), whole_length) * whole_length / file_length
    silence = max(0, length - whole_length)
    waves = np.pad(waves[:, :length], [(0, 0), (0, silence)])

    scale = stated.scale(port, Scale(-1, 1) if port.is_float else Scale(-(2**15), 2**15 - 1))
    values = _scaled((waves.astype(np.float64) + 1) / 2, scale, port)
    feed = {port.name: _arranged(values, "CT", layout, shape)}
    if rate_port:
        feed[rate_port.name] = np.full([1] * len(rate_port.shape or ()), rate)
    return feed, Recording(
        file=path,
        input=port.name,
        shape=shape,
        file_channels=file_channels,
        channels=channels,
        scale=scale,
        file_rate=file_rate,
        rate=rate,
        rate_input=rate_port.name if rate_port else None,
        whole_length=whole_length,
        length=length,
    )


def _waves(path: Path) -> tuple[Array, int]:
    """Read a row of samples from -1 to 1 for each channel, and the sample rate."""
    import soundfile

    with path.open("rb") as file:
        try:
            frames, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string.rstrip(".")) from None
    if not frames.size:
        raise InputError(f"sample {path} holds no sound. Give a longer recording.")
    return frames.T, rate


def _audio_layout(port: Port) -> str | None:
    """Return the layout in which an input takes a waveform, with T for time, or None if it takes none.

    A spectrogram has no such layout, since its bands are neither a batch nor channels.
    """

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
            return "NTC" if batch else "TC"
        case [first, time] if is_time(time):
            return "CT" if first == _MOST_AUDIO_CHANNELS else "NT"
        case [_, channels, time] if is_time(time):
            is_named = isinstance(channels, str) and _CHANNELS_NAME.fullmatch(channels)
            return "NCT" if is_few(channels) or is_named else None
    return "NT" if port.shape is None else None


def _choose(
    path: Path, inputs: tuple[Port, ...], layout_of: Callable[[Port], str | None], name: re.Pattern[str], form: str
) -> tuple[Port, str]:
    """Return the input that a file is for, and its layout. Raises InputError if none suits, or several equally.

    `name` matches the usual names of such an input, and `form` describes its shape for the error.
    """
    numeric = [port for port in inputs if port.container == "tensor" and port.type_name not in ("string", "bool")]
    layouts = {}
    for port in numeric:
        if layout := layout_of(port):
            layouts[port] = layout
    if not layouts:
        have = ", ".join(f"{port.name} is {port}" for port in inputs[:3]) or "it has none"
        raise InputError(
            f"sample {path}: no input of the model has the shape of {form}; {have}. "
            "Prepare it as your application does, and save the result as .npz."
        )

    def suitability(port: Port) -> tuple[bool, ...]:
        """Rank the inputs. The user's choice by the file's name comes first, and then ever weaker signs."""
        sizes = dict(zip(layouts[port], port.shape or (), strict=False))
        is_chosen = port.name == path.stem
        has_colours = sizes.get("C") == 3
        has_telling_name = bool(name.search(port.name))
        has_free_length = "T" in sizes and not isinstance(sizes["T"], int)
        is_mask = "mask" in port.name.lower()
        return is_chosen, not is_mask, has_colours, has_telling_name, has_free_length

    highest = max(map(suitability, layouts))
    best = [port for port in layouts if suitability(port) == highest]
    if len(best) > 1:
        names = listing(port.name for port in best)
        raise InputError(f"sample {path} does not say which of {names} it is. Name the file after one, or use .npz.")
    return best[0], layouts[best[0]]


def _scaled(shares: Array, scale: Scale, port: Port) -> Array:
    """Map values from 0..1 onto the scale, and round them if the input takes integers."""
    values = scale.low + np.clip(shares, 0, 1) * (scale.high - scale.low)
    return np.asarray(values if port.is_float else np.floor(values + 0.5))


def _arranged(array: Array, axes: str, layout: str, shape: tuple[int, ...]) -> Array:
    """Put an array whose axes have these letters into the layout's order, and repeat it along the other axes."""
    ordered = np.einsum(f"{axes}->{layout.replace('N', '')}", array)
    spread = np.expand_dims(ordered, [axis for axis, letter in enumerate(layout) if letter == "N"])
    return np.ascontiguousarray(np.broadcast_to(spread, shape))


READERS = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"), read_picture),
    **dict.fromkeys((".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"), read_recording),
}
