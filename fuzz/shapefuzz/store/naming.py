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
    """The severity is part of it, so that a known warning never covers a failure."""
    words = re.sub(r"[^A-Za-z0-9_]+", "-", node or "").strip("-")
    if len(words) > _LONGEST_NODE:  # the end of a name says most, from the first whole word on
        words = words[-_LONGEST_NODE - 1 :].split("-", 1)[-1][-_LONGEST_NODE:]
    return f"{kind}-{words or 'model'}-{_digest(kind, severity, node, branch)}"


def origin_key(finding: Finding) -> str:
    return f"origin-{_digest(finding.kind, finding.severity, finding.origin or finding.node, finding.branch)}"


def rule_key(finding: Finding, rule: Rule) -> str:
    return f"limit-{_digest(finding.kind, finding.severity, rule.condition.key)}"


def model_folder(model: Path, project: Path) -> str:
    """Many models are called model.onnx, so the name is made from the whole path inside the project."""
    path, root = Path(os.path.abspath(model)), Path(os.path.abspath(project))
    inside = path.is_relative_to(root)
    parts = path.relative_to(root).parts[:-1] if inside else ()
    name = ".".join([*parts, path.stem if path.suffix == ".onnx" else path.name])
    safe = re.sub(r"[^\w.-]+", "_", name)[-_LONGEST_FOLDER:].strip(".-") or "model"
    if inside and safe == name and not any("." in part for part in (*parts, path.stem)):  # a/b is not a.b
        return name
    return f"{safe}-{_digest(path.relative_to(root).as_posix() if inside else str(path))}"


def relative(path: Path, start: Path = Path()) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        return Path(os.path.abspath(path)).as_posix()
