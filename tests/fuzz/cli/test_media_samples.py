"""Pictures and audio reach the model from the command line, and the commands of docs/inputs.md run."""

import re
import shlex
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from support.building import build, save
from support.command_line import ROOT, command

DETECTOR = "g (float[1, 3, height, width] image) => (float[1, 3, height, width] y) { y = Relu(image) }"
VAD = "g (float[batch, samples] audio, int64 sr) => (float[batch, samples] y) { y = Abs(audio) }"
# It fails only where the brightest pixel is 51 of 255.
PICKY = """g (float[1, 3, 8, 8] image) => (float y) {
    brightest = ReduceMax <keepdims = 0> (image)
    gap = Sub(brightest, $0.2)
    distance = Abs(gap)
    found = Less(distance, $0.0001)
    row = Cast <to = 7> (found)
    [lookup] y = Gather($[1.0], row)
}"""


def test_the_commands_of_the_manual():
    save(Path("detector.onnx"), DETECTOR)
    save(Path("vad.onnx"), VAD)
    Image.new("RGB", (70, 50), "teal").save("street.png")
    soundfile.write("speech.wav", np.sin(np.arange(800)), 8000)
    lines = re.findall(r"^shapefuzz (run .*)", (ROOT / "docs" / "inputs.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert [command(*shlex.split(line), "--max-cases", 100).status for line in lines] == [0, 0, 0]


def test_minimize_takes_a_picture():
    save(Path("m.onnx"), build(PICKY))
    Image.new("RGB", (70, 50), (51, 0, 0)).save("photo.png")
    ran = command("minimize", "m.onnx", "--input", "photo.png", "--report-json", "report.json")
    assert (ran.status, [finding["node"] for finding in ran.report["findings"]]) == (1, ["lookup"])
