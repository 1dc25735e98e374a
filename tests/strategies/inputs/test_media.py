import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

from hypothesis_onnx import InputError
from hypothesis_onnx.inputs.samples import load_samples
from hypothesis_onnx.model.signature import read_inputs
from shapefuzz.reports.samples import assumption_note
from support.building import build_from_parts

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 12, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)


def load(path, signature, values=None, dims=None):
    inputs = read_inputs(build_from_parts(signature, "y = Identity(x)"), "m.onnx")
    (feed,), (assumed,) = load_samples([path], inputs, values or {}, dims or {})
    return feed, assumption_note(assumed)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.PNG")
    return tmp_path / "photo.PNG"


@pytest.mark.parametrize(
    ("declared", "layout", "expected"),
    [
        ("float[n, 3, h, w]", "NCHW", PLANES[None] / 255),
        ("float[n, h, w, 3]", "NHWC", PIXELS[None] / 255),
        ("float[a, b, d, e]", "NCHW", PLANES[None] / 255),
        ("float[n, h, w, channels]", "NHWC", PIXELS[None] / 255),
        ("uint8[a, b, d, e]", "NHWC", PIXELS[None]),
        ("int8[3, h, w]", "CHW", PLANES.astype(int) - 128),
        ("float[2, 3, 10, 12]", "NCHW", np.stack([PLANES] * 2) / 255),
        ("float[n, 3, 2, h, w]", "NCNHW", np.stack([PLANES] * 2, 1)[None] / 255),
        ("uint8[n, 10, 12]", "NHW", np.asarray(Image.fromarray(PIXELS).convert("L"))[None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_picture_follows_the_signature(photo, declared, layout, expected):
    feed, note = load(photo, f"{declared} x")
    assert feed["x"].shape == expected.shape
    np.testing.assert_allclose(feed["x"], expected, atol=1e-6)
    assert f": {layout}, " in note


def test_the_scale_is_said_and_can_be_stated(photo):
    assert "0..1 was assumed; for another, add --values x=LOW..HIGH" in load(photo, "float[3, h, w] x")[1]
    feed, note = load(photo, "float[3, h, w] x", {"x": "-1..1"})
    np.testing.assert_allclose(feed["x"], PLANES / 127.5 - 1, atol=1e-6)
    assert "scaled to -1..1, as you said" in note


@pytest.mark.parametrize(
    ("sides", "dims", "size"),
    [("20, 30", {}, (20, 30)), ("s, s", {}, (10, 10)), ("h, w", {"h": "32..:32", "x:-1": "1..8"}, (32, 8))],
)
def test_a_picture_is_resized_to_the_sides_that_are_allowed(photo, sides, dims, size):
    feed, note = load(photo, f"float[1, 3, {sides}] x", dims=dims)
    assert feed["x"].shape == (1, 3, *size)
    assert feed["x"].mean() == pytest.approx(PIXELS.mean() / 255, abs=0.01)
    assert f"resized from 12 x 10 to {size[1]} x {size[0]}" in note


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    def pixels_of(picture, **options):
        picture.save(tmp_path / "p.png", **options)
        return load(tmp_path / "p.png", "uint8[h, w, 3] x")[0]["x"]

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(pixels_of(Image.fromarray(PIXELS), exif=exif), np.rot90(PIXELS, -1))
    assert np.unique(pixels_of(Image.new("RGBA", (8, 8)))) == [255]
    assert np.unique(pixels_of(Image.fromarray(np.full((8, 8), 2**15, np.uint16)))) == [128]


def test_a_picture_goes_to_the_input_that_suits_it_or_that_it_is_named_after(photo):
    assert list(load(photo, "float[n, 2] size, int64[n, h, w] pixel_mask, float[n, 3, h, w] x")[0]) == ["x"]
    pair = "float[n, 3, h, w] left, float[n, 3, h, w] right"
    with pytest.raises(InputError, match="which of 'left' and 'right'"):
        load(photo, pair)
    assert list(load(photo.rename(photo.with_name("right.png")), pair)[0]) == ["right"]


@pytest.mark.parametrize("declared", ["int64[batch, sequence]", "float[n, 30]", "float[n, sequence, 768]", "float[3]"])
def test_a_picture_is_not_fed_as_something_else(photo, declared):
    with pytest.raises(InputError, match="shape of a picture"):
        load(photo, f"{declared} x")


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 400 * np.arange(rate // 10) / rate)


@pytest.fixture
def speech(tmp_path):
    soundfile.write(tmp_path / "speech.wav", np.stack([tone(48000) * 1.5, tone(48000) * 0.5], 1), 48000)
    return tmp_path / "speech.wav"


@pytest.mark.parametrize(
    ("declared", "expected", "words"),
    [
        ("float[n, t]", tone(48000)[None], "1 channel made from 2, at the file's own 48000 Hz"),
        ("float[n, t, 1]", tone(48000)[None, :, None], "1 channel"),
        ("float[n, 2, t]", np.outer([1.5, 0.5], tone(48000))[None], "2 channels,"),
        ("int16[t]", tone(48000) * 2**15, "-32768..32767"),
        ("float[1, 512]", tone(48000)[None, :512], "cut from 4800 to 512"),
        ("float[5000]", np.pad(tone(48000), (0, 200)), "padded with silence from 4800 to 5000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recording_follows_the_signature(speech, declared, expected, words):
    feed, note = load(speech, f"{declared} x")
    assert feed["x"].shape == expected.shape
    np.testing.assert_allclose(feed["x"], expected, atol=abs(expected).max() / 4000)
    assert words in note


def test_a_model_is_told_the_rate_and_a_stated_rate_is_met(speech):
    signature = "float[n, t] x, float[2, n, 128] state, int64 sr"
    assert load(speech, signature)[0]["sr"] == 48000
    feed, note = load(speech, signature, {"sr": "8000,16000"})
    assert feed["sr"] == 16000
    np.testing.assert_allclose(feed["x"], tone(16000)[None], atol=1e-3)
    assert "resampled from 48000 to 16000 Hz with sr = 16000" in note


@pytest.mark.parametrize("declared", ["float[n, 80, 3000]", "float[n, frames, 80]", "float[3]", "int64[n, t]"])
def test_a_recording_is_not_fed_as_something_else(speech, declared):
    with pytest.raises(InputError, match="shape of a waveform"):
        load(speech, f"{declared} x")


@pytest.mark.parametrize(("fixture", "kept"), [("photo", 0), ("photo", 100), ("speech", 20), ("speech", 44)])
def test_a_file_that_is_cut_off_is_named(request, fixture, kept):
    path = request.getfixturevalue(fixture)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=rf"{path.name} (is damaged|cannot be read|holds no sound)"):
        load(path, "float[n, 3, h, w] x, float[n, t] audio")
