"""Reads what the config files beside a model say about its sizes: Hugging Face's, and ONNX Runtime GenAI's."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_GENAI_CONFIG = "genai_config.json"
_CONFIG = "config.json"
# A config with tens of thousands of class labels needs a tenth of this.
_LARGEST_CONFIG = 16 * 2**20
_LONGEST_CONTEXT = 2**31
# The keys that hold the context length of a decoder. The more specific ones come first.
_CONTEXT_KEYS = ("max_target_positions", "max_position_embeddings", "n_positions", "n_ctx")
# The keys that hold a context length, an encoder's length or the side of an image.
_SIZE_KEYS = (*_CONTEXT_KEYS, "max_source_positions", "sliding_window", "context_length", "image_size", "sample_size")
# With one of these, the keys above do not give the number of tokens that the model takes.
_OTHER_POSITIONS = (
    "rope_scaling",  # it stretches the positions beyond those that the model was trained on
    "relative_attention_num_buckets",  # positions are relative, and have no end
    "position_embedding_type",  # in RoBERTa and its kin, the table has rows that no position uses
)
_Json = dict[str, Any]


class ContextLength(NamedTuple):
    """The most tokens that a decoder takes, in its cache and new together."""

    tokens: int
    file: str
    # The size of the vocabulary, by which a config of some other model can be told.
    vocabulary: int | None = None


class ConfigProblem(NamedTuple):
    file: str
    # Why it could not be read, in a few words.
    detail: str


@dataclass(frozen=True)
class Config:
    context: ContextLength | None = None
    # Sizes that are worth trying, and no more than that.
    hints: tuple[int, ...] = ()
    problems: tuple[ConfigProblem, ...] = ()
    # The side of the square picture that the model was made for.
    image_size: int | None = None


def read_config(model: Path) -> Config:
    """Read the configs of a model or a folder. One that cannot be read gives a problem, and never an error."""
    folder = model.absolute() if model.is_dir() else model.absolute().parent
    config_path = folder / _CONFIG
    if folder.name == "onnx" and not config_path.exists():  # as in a repository on the Hugging Face Hub
        config_path = folder.parent / _CONFIG

    documents: dict[str, _Json] = {}
    problems = []
    for path in (folder / _GENAI_CONFIG, config_path):
        try:
            if path.is_file():
                documents[path.name] = _read_json(path)
        except OSError as error:
            problems.append(ConfigProblem(path.name, error.strerror or "it cannot be read"))
        except ValueError as error:
            problems.append(ConfigProblem(path.name, str(error)))

    config = documents.get(_CONFIG, {})
    context = _context_of_genai(documents.get(_GENAI_CONFIG, {}), model.name) or _context_of_hugging_face(config)
    image_size = _size(config.get("image_size")) or _size(_section(config, "vision_config").get("image_size"))
    return Config(context, tuple(dict.fromkeys(_sizes_in(config))), tuple(problems), image_size)


def _read_json(path: Path) -> _Json:
    """Return the JSON object in a file. Raises ValueError with the reason in a few words, or OSError."""
    if path.stat().st_size > _LARGEST_CONFIG:
        raise ValueError("it is too large for a config")
    try:
        document = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    if not isinstance(document, dict):
        raise ValueError("it holds no JSON object")
    return document


def _context_of_genai(document: _Json, file_name: str) -> ContextLength | None:
    """Return the context length, if the config names this very file as its decoder."""
    model = _section(document, "model")
    tokens = _size(model.get("context_length"))
    if tokens is None or _section(model, "decoder").get("filename") != file_name:
        return None
    return ContextLength(tokens, _GENAI_CONFIG)


def _context_of_hugging_face(config: _Json) -> ContextLength | None:
    """Return the context length in a config.json, unless it has none or its positions do not end there."""
    is_scaled = _section(config, "rope_parameters").get("rope_type", "default") != "default"
    if is_scaled or any(config.get(key) for key in _OTHER_POSITIONS):
        return None
    for key in _CONTEXT_KEYS:
        tokens = _size(config.get(key))
        if tokens is not None:
            return ContextLength(tokens, _CONFIG, _size(config.get("vocab_size")))
    return None


def _section(document: _Json, key: str) -> _Json:
    section = document.get(key)
    return section if isinstance(section, dict) else {}


def _size(value: object) -> int | None:
    """Return a config's value if it is a plausible size, and None otherwise."""
    return value if isinstance(value, int) and 1 < value <= _LONGEST_CONTEXT else None


def _sizes_in(config: _Json) -> Iterator[int]:
    """Yield the sizes under the known keys, at any depth."""
    sections = [config]
    while sections:
        section = sections.pop(0)
        for key, value in section.items():
            size = _size(value)
            if key in _SIZE_KEYS and size is not None:
                yield size
            elif isinstance(value, dict):
                sections.append(value)
