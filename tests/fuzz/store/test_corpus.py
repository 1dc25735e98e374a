import json
from pathlib import Path

import pytest

from shapefuzz.core.settings import Settings
from shapefuzz.store import corpus as corpus_module
from shapefuzz.store.corpus import Corpus
from support.gated_models import gated
from support.spaces import space_of

SPACE = space_of(gated())


@pytest.fixture
def opened(tmp_path):
    return lambda space=SPACE: Corpus(tmp_path / "model.onnx", Settings(project=tmp_path), space)


def of_length(length):
    return SPACE.recipe({"batch": 2, "length": length}, {"x": "fill=0.25"}, 7)


def test_recipes_come_back_and_stay_out_of_version_control(opened, tmp_path):
    corpus = opened()
    assert not (tmp_path / ".shapefuzz").exists()
    for length in (9, 3, 9):
        corpus.add(of_length(length), opens_branch=False)
    assert opened().recipes() == [of_length(3), of_length(9)]
    assert (tmp_path / ".shapefuzz/.gitignore").read_text() == "*\n"
    assert {json.loads(file.read_text())["format"] for file in corpus.folder.iterdir()} == {1}


def test_sizes_survive_renamed_dims_and_are_fitted_to_new_ranges(opened):
    opened().add(of_length(391), opens_branch=False)
    assert opened(space_of(gated(length="s77"))).recipes()[0].sizes == {"batch": 2, "s77": 391}
    assert opened(space_of(gated(), dims={"length": "1..100"})).recipes() == [of_length(100)]
    assert opened().recipes() == [of_length(391)]


@pytest.mark.parametrize(
    "damage", [b"", b'{"format": 1, "siz', b"\xff\xfe\x00", b"[1]", b"[" * 10**5, b'{"format": 1}']
)
def test_a_damaged_file_costs_only_itself(opened, damage):
    opened().add(of_length(5), opens_branch=False)
    (bad := opened().folder / "bad.json").write_bytes(damage)
    corpus = opened()
    assert corpus.recipes() == [of_length(5)]
    assert "1 damaged file" in corpus.notes()[0]
    corpus.drop_damaged()
    assert not bad.exists()


def test_it_is_bounded_and_keeps_what_is_still_of_use_and_what_is_newer(opened, monkeypatch):
    monkeypatch.setattr(corpus_module, "MOST_RECIPES", 3)
    opened().add(of_length(1), opens_branch=False)
    (newer := opened().folder / "newer.json").write_text('{"format": 2}')
    corpus = opened()
    corpus.drop_damaged()
    for length in (2, 3, 1, 4, 5):
        corpus.add(of_length(length), opens_branch=False)
    assert opened().recipes() == [of_length(1), of_length(4), of_length(5)]
    assert newer.exists() and "newer shapefuzz" in corpus.notes()[0]


def test_two_runs_at_once_lose_nothing(opened):
    first, second = opened(), opened()
    first.add(of_length(1), opens_branch=False)
    second.add(of_length(2), opens_branch=False)
    first.add(of_length(2), opens_branch=False)
    assert opened().recipes() == [of_length(1), of_length(2)]


def test_a_place_that_cannot_be_written_is_a_note(opened, tmp_path):
    Path(tmp_path, ".shapefuzz").write_text("a file")
    corpus = opened()
    corpus.add(of_length(1), opens_branch=False)
    assert "cannot be saved" in corpus.notes()[0]


def test_the_quick_selection_is_small_and_has_every_branch(opened):
    corpus = opened()
    for length in range(1, 200):
        corpus.add(of_length(length), opens_branch=length in (150, 199))
    selection = opened().quick_selection()
    assert len(selection) == 32 and {of_length(150), of_length(199)} <= set(selection)
