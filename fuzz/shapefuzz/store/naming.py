"""Ids and folder names. Whatever a model calls its nodes, these are safe as one part of a path on any system."""

import hashlib
import json
import os
import re
from pathlib import Path

from shapefuzz.core.results import Finding
from shapefuzz.core.rules import Rule

_LONGEST_NODE = 40
_LONGEST_FOLDER = 100


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:6]


def finding_id(kind: str, severity: str, node: str | None, branch: str | None) -> str:
    """Return a finding's id, such as "error-classify-a96d00": its kind, its node and a short hash.

    The severity is part of the hash, so that a known warning never covers a failure.
    """
    return id_prefix(kind, node or "") + _digest(kind, severity, node, branch)


def id_prefix(kind: str, node: str | None = None) -> str:
    """What the ids of one kind start with, or those of one kind at one node. "" stands for the whole model."""
    if node is None:
        return f"{kind}-"
    words = re.sub(r"[^A-Za-z0-9_]+", "-", node).strip("-")
    if len(words) > _LONGEST_NODE:  # the end of a name says most
        ending = words[-_LONGEST_NODE - 1 :]
        from_first_whole_word = ending.split("-", 1)[-1]
        words = from_first_whole_word[-_LONGEST_NODE:]
    return f"{kind}-{words or 'model'}-"


def origin_key(finding: Finding) -> str:
    """Return a key that is equal for the findings that one node causes."""
    return f"origin-{_digest(finding.kind, finding.severity, finding.origin or finding.node, finding.branch)}"


def rule_key(kind: str, severity: str, rule: Rule) -> str:
    """Return a key that is equal for the findings that one limit on the sizes explains."""
    return f"limit-{_digest(kind, severity, rule.condition.key)}"


def model_folder(model: Path, project: Path) -> str:
    """Return the name of the folder for a model's cases or corpus: "a.b" for a/b.onnx in the project.

    Many models are called model.onnx, so the whole path goes into it. A hash is added wherever two paths could get the
    same name.
    """
    path, root = Path(os.path.abspath(model)), Path(os.path.abspath(project))
    inside = path.is_relative_to(root)
    parts = path.relative_to(root).parts[:-1] if inside else ()
    name = ".".join([*parts, path.stem if path.suffix == ".onnx" else path.name])
    safe = re.sub(r"[^\w.-]+", "_", name)[-_LONGEST_FOLDER:].strip(".-") or "model"
    is_ambiguous = any("." in part for part in (*parts, path.stem))  # a/b would get the name of a.b
    if inside and safe == name and not is_ambiguous:
        return name
    return f"{safe}-{_digest(path.relative_to(root).as_posix() if inside else str(path))}"
