"""Finds the model files that a folder or a glob stands for."""

import glob
import itertools
import os
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypothesis_onnx.errors import InputError
from hypothesis_onnx.model.loading import TEXT_SUFFIXES
from shapefuzz.core.text import first_of
from shapefuzz.store.record import RECORD

_MODEL_SUFFIXES = (".onnx", *TEXT_SUFFIXES)
# ONNX Runtime's own format. A user takes such a file for a model, so it must not be passed over in silence.
_ORT_SUFFIX = ".ort"
_INSTALLED_FOLDERS = {"site-packages", "node_modules"}
_MOST_FILES_NAMED = 5


@dataclass(frozen=True)
class Found:
    """What a search for models found."""

    models: Sequence[Path]
    # Files in ORT format, which cannot be tested.
    left_out: Sequence[Path] = ()

    @classmethod
    def among(cls, files: Iterable[Path]) -> "Found":
        """Sort files into models and .ort files, which are left out. Any other file is ignored."""
        ordered = sorted(files)
        models = [file for file in ordered if file.suffix.lower() in _MODEL_SUFFIXES]
        left_out = [file for file in ordered if file.suffix.lower() == _ORT_SUFFIX]
        return cls(models, left_out)


def why_left_out(files: Sequence[Path]) -> str:
    """A sentence that says why these ORT-format files are not tested."""
    names = first_of([str(file) for file in files], _MOST_FILES_NAMED)
    return (
        f"{names} cannot be tested, since shapefuzz reads ONNX graphs and not ORT-format files. "
        "Test the .onnx file that such a file was made from."
    )


def find_models(paths: Iterable[Path]) -> Found:
    """The models that a user named. A folder stands for the models in it, and must hold one."""
    models: list[Path] = []
    left_out: list[Path] = []
    for path in paths:
        if not path.is_dir():
            models.append(path)
            continue
        inside = models_in(path)
        if not inside.models:
            way_out = why_left_out(inside.left_out) if inside.left_out else "Name a model, or a folder of them."
            raise InputError(f"{path} holds no .onnx file. {way_out}")
        models += inside.models
        left_out += inside.left_out
    return Found(list(dict.fromkeys(models)), list(dict.fromkeys(left_out)))


def models_in(root: Path) -> Found:
    """The models in and under a folder.

    Links to folders are followed last, so that a folder is searched once, and under its own name if it has one.
    """
    seen = set(Path(os.path.realpath(root)).parents)
    pending = deque([root])
    files = []
    while pending:
        folder = pending.popleft()
        real_folder = Path(os.path.realpath(folder))
        if real_folder in seen:
            continue
        seen.add(real_folder)
        for entry in _entries_of(folder):
            if not os.path.isdir(entry):
                if _is_own_model(entry, root):
                    files.append(entry)
            elif entry.is_symlink():
                pending.append(entry)
            else:
                pending.appendleft(entry)
    return Found.among(files)


def models_matching(pattern: Path, folder: Path) -> Found:
    """The models that match a glob, which is relative to the folder."""
    # The user chose the folders before the first wildcard, so those may be hidden.
    fixed_part = Path(*itertools.takewhile(has_no_wildcard, pattern.parts))
    root = Path(os.path.normpath(folder / fixed_part))
    matches = glob.glob(str(pattern), root_dir=folder, recursive=True)
    files = [Path(os.path.normpath(folder / match)) for match in matches]
    return Found.among(file for file in files if _is_own_model(file, root))


def has_no_wildcard(pattern: str) -> bool:
    return glob.escape(pattern) == pattern


def _entries_of(folder: Path) -> list[Path]:
    """Return what a folder holds, sorted, without hidden entries and installed packages. Raises InputError."""
    try:
        return sorted(entry for entry in folder.iterdir() if not _is_hidden_or_installed(entry.name))
    except OSError as error:
        raise InputError(
            f"{folder} cannot be searched for models: {error.strerror}. Check its permissions, or name the models."
        ) from None


def _is_own_model(file: Path, root: Path) -> bool:
    """Whether a file under the root is a model in any format, and neither a saved case nor hidden nor installed."""
    if file.suffix.lower() not in (*_MODEL_SUFFIXES, _ORT_SUFFIX) or os.path.isdir(file):
        return False
    if os.path.exists(file.with_name(RECORD)):
        return False
    return not any(_is_hidden_or_installed(name) for name in file.relative_to(root).parts)


def _is_hidden_or_installed(name: str) -> bool:
    return name.startswith(".") or name in _INSTALLED_FOLDERS
