"""The line of Python behind a node, where the exporter left it in the file."""

import re
from pathlib import PureWindowsPath

import onnx

_FRAMES = (
    re.compile(r'File "(?P<file>[^"\n]+)", line (?P<line>\d+), in \S+(?:\n +(?!File ")(?P<code>\S[^\n]*))?'),
    re.compile(r"^(?P<file>[^\n()]+\.py)\((?P<line>\d+)\): \S+(?P<code>)", re.MULTILINE),
)
_FRAMEWORK = re.compile(r"(?:^|[\\/])torch[\\/]")


def source_line(node: onnx.NodeProto) -> str | None:
    """The innermost frame outside the framework. Folders are left out, since they are someone's local paths."""
    traces = [entry.value for entry in node.metadata_props if entry.key.endswith("stack_trace")]
    text = "\n".join(part for part in (*traces, node.doc_string) if isinstance(part, str))
    # A Python traceback lists the innermost frame last, and TorchScript's lists it first.
    frames = [*reversed(list(_FRAMES[0].finditer(text))), *_FRAMES[1].finditer(text)]
    frame = next((frame for frame in frames if not _FRAMEWORK.search(frame["file"])), frames[0] if frames else None)
    if frame is None:
        return None
    return f"{PureWindowsPath(frame['file']).name}:{frame['line']}  {frame['code'] or ''}".strip()
