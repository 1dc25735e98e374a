"""The line of Python behind a node, where the exporter left it in the file."""

import re
from pathlib import PureWindowsPath

import onnx

_PYTHON_FRAME = re.compile(r'File "(?P<file>[^"\n]+)", line (?P<line>\d+), in \S+(?:\n +(?!File ")(?P<code>\S[^\n]*))?')
_TORCHSCRIPT_FRAME = re.compile(r"^(?P<file>[^\n()]+\.py)\((?P<line>\d+)\): \S+(?P<code>)", re.MULTILINE)
_FRAMEWORK = re.compile(r"(?:^|[\\/])torch[\\/]")


def source_line(node: onnx.NodeProto) -> str | None:
    """Return the line of Python that made a node, as in `model.py:42  x = x.view(1, -1)`, if the file records it.

    It is the innermost frame outside the framework, where there is one. Folders are left out, since they are someone's
    local paths.
    """
    traces = [entry.value for entry in node.metadata_props if entry.key.endswith("stack_trace")]
    text = "\n".join(part for part in (*traces, node.doc_string) if isinstance(part, str))
    # A Python traceback lists the innermost frame last, and TorchScript's lists it first.
    frames = [*reversed(list(_PYTHON_FRAME.finditer(text))), *_TORCHSCRIPT_FRAME.finditer(text)]
    frames = [frame for frame in frames if not frame["file"].startswith("<eval_with_key>")]  # code that torch.fx wrote
    if not frames:
        return None
    frame = next((frame for frame in frames if not _FRAMEWORK.search(frame["file"])), frames[0])
    return f"{PureWindowsPath(frame['file']).name}:{frame['line']}  {frame['code'] or ''}".strip()
