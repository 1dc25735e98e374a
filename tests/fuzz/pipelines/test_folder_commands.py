"""What `run`, `init` and `inspect` say about a pipeline."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import shapefuzz
from support import folders
from support.command_line import FEW, command
from support.folders import LIMITS, SOURCE_POSITIONS, STEP, TARGET_POSITIONS, edited
from test_docs import assert_shows_the_contract, clone, play  # noqa: F401

QUICK = (*FEW, "--reduce-time", "0.1")
STEP_FILE = "model/decoder_with_past_model.onnx"


def test_the_manuals_page(clone):  # noqa: F811
    play("docs/folders.md")
    assert_shows_the_contract("docs/folders.md")


def test_the_command_line_starts_without_numpy_and_onnx():
    program = "import sys, shapefuzz.cli.main; print(sorted({'numpy', 'onnx'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_a_shared_limit_is_told_once_in_every_report():
    folders.translator()
    reports = ("--report-json", "r.json", "--report-junit", "r.xml", "--report-html", "r.html")
    ran = command("run", "model", *QUICK, *reports)
    assert (ran.status, ran.out.count("FAILURE")) == (1, 2)

    document = json.loads(Path("r.json").read_text())
    (pipeline,) = document["pipelines"]
    assert pipeline["files"] == [model["model"] for model in document["models"]]
    assert pipeline["envelope"]["set_by"] == {
        f"source <= {SOURCE_POSITIONS}": ["encoder_model.onnx"],
        f"target <= {TARGET_POSITIONS}": ["decoder_model.onnx", "decoder_with_past_model.onnx"],
    }
    assert document["models"][0]["status"] == "failed"
    shared_out = [finding["id"] for model in document["models"] for finding in model["findings"]]
    assert sorted(shared_out) == sorted(finding["id"] for finding in pipeline["findings"])
    assert all("encoder_model.onnx" in Path(name).read_text(encoding="utf-8") for name in ("r.xml", "r.html"))


def test_init_writes_one_contract_that_also_holds_for_each_file():
    folders.translator(step=STEP.replace("int64[batch, target]", "int64[batch, 1]"))
    assert command("init", "model", *QUICK).status == 0
    written = Path("shapefuzz.toml").read_text()
    assert tomllib.loads(written)["models"] == {"model": {"dims": LIMITS, "where": [f"past + 1 <= {TARGET_POSITIONS}"]}}
    assert command("run", *QUICK).status == 0
    assert command("run", "--no-pipelines", *QUICK).status == 0
    assert command("init", *QUICK).status == 0
    assert Path("shapefuzz.toml").read_text() == written


def test_init_accepts_no_wrong_step():
    folders.translator(step=edited(STEP, {"token = Add(embedded, placed)": "token = Sub(embedded, placed)"}))
    assert command("init", "model", *QUICK).status == 1
    assert "# step_mismatch-" in Path("shapefuzz.toml").read_text()


def test_contracts_of_single_files_hold_for_their_pipeline():
    folders.translator()
    Path("shapefuzz.toml").write_text(f"""
        [models."model/encoder_model.onnx"]
        known = {{ {shapefuzz.check("model/encoder_model.onnx", max_cases=20).failures[0].id} = "the table ends" }}
        [models."model/decoder_model.onnx"]
        dims = {{ source = "1..", target = "1..{TARGET_POSITIONS}" }}
        [models."{STEP_FILE}"]
        dims = {{ target = "1" }}
        where = "past + target <= 7"
    """)
    ran = command("run", *QUICK, "--report-json", "report.json")
    document = json.loads(Path("report.json").read_text())
    assert ran.status == 0, ran.out
    assert all(model["envelope"] for model in document["models"])  # each was tested alone too
    assert document["pipelines"][0]["checks"]["step_mismatch"]["up_to"]["target"] == 7


def test_inspect_shows_the_links_and_the_envelope():
    folders.translator()
    ran = command("inspect", "model")
    assert "decoder_model.onnx:encoder_hidden_states = encoder_model.onnx:last_hidden_state" in ran.out
    assert f"target <= {TARGET_POSITIONS} is set by decoder_model.onnx" in ran.out
