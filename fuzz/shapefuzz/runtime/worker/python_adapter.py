"""The user's own function or torch.nn.Module, as a reference. PyTorch is used only if their code has imported it."""

from __future__ import annotations

import contextlib
import inspect
import os
import platform
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .adapter import Absent, Unavailable

_MODULE = "shapefuzz_reference"
_function: Any = None


def start(options: dict[str, Any]) -> str:
    """Import the user's file, find the function or module that they named, and return Python's version."""
    global _function
    file, name, folder = options["source"]
    os.chdir(folder)
    sys.path.insert(0, os.path.dirname(file))
    sys.argv[:] = [file]
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = file
    try:
        with open(file, "rb") as source:
            exec(compile(source.read(), file, "exec", dont_inherit=True), vars(module))
    except ModuleNotFoundError as error:
        way_out = "Name the interpreter that has its packages with --compare-python EXE."
        raise Absent(f"{file} cannot be imported by {sys.executable}", way_out, _described(error)) from None
    except (Exception, SystemExit) as error:
        raise Unavailable(f"{file} cannot be imported", "Correct it.", _described(error)) from None
    _function = module
    for part in name.split("."):
        _function = getattr(_function, part, None)
    if not callable(_function) or isinstance(_function, type):
        own = [key for key, value in vars(module).items() if inspect.isfunction(value) or _is_module(value)]
        problem = f"{file} has no function or torch.nn.Module called {name!r}"
        raise Unavailable(problem, f"Name one of {own}." if own else "Define one there.")
    return platform.python_version()


def load(model: str | bytes, options: dict[str, Any]) -> Session:
    return Session(_function, options)


def _described(error: BaseException) -> str:
    """An error in one line, with the last place in the user's own code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__ and "-packages" not in frame.filename]
    place = f" at {os.path.basename(own[-1].filename)} line {own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{place}: {error}"


def _is_module(function: Any) -> bool:
    return "torch.nn" in sys.modules and isinstance(function, sys.modules["torch.nn"].Module)


class Session:
    """Makes the user's `function` or module look like a loaded model.

    `options` has the names of the ONNX model's `outputs`, and says whether to return `traces` of inner values instead.
    """

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._outputs: tuple[str, ...] = options["outputs"]
        self._traces: bool = options["traces"]

    def abandon(self) -> None:
        """Do nothing, since a function cannot be interrupted."""

    def describe(self) -> dict[str, Any]:
        weights = self._function.parameters() if _is_module(self._function) else ()
        return {"types": sorted({str(weight.dtype).replace("torch.", "") for weight in weights})}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        """Call the reference on a copy of the feed, and return its results under the names of the model's outputs.

        When tracing, it returns instead what each of PyTorch's modules gave, numbered in the order in which they
        returned.
        """
        given = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in feed.items()}
        inner: list[Any] = []
        recording = _recording(inner) if self._traces else contextlib.nullcontext()
        try:
            with np.errstate(all="ignore"), recording:
                result = _call_module(self._function, given) if _is_module(self._function) else self._function(**given)
        except (Exception, SystemExit) as error:
            raise RuntimeError(_described(error)) from None
        if self._traces:
            return {f"\0{place}": value for place, value in enumerate(inner)}
        return self._named(result, feed)

    def _named(self, result: Any, feed: dict[str, Any]) -> dict[str, Any]:
        """Give what the reference returned the names of the model's outputs."""
        names = self._outputs
        if isinstance(result, Mapping) and all(name in result for name in names):
            return {name: _array(result[name]) for name in names}
        # An exporter numbers a module's outputs in their order, whatever the module calls them.
        is_misnamed = isinstance(result, Mapping) and not _is_module(self._function)
        is_one_each = isinstance(result, (list, tuple)) and len(result) == len(names)
        parts = result if is_one_each else _leaves(result)
        values = [_array(part) for part in parts]
        if len(values) == len(names) and not is_misnamed:
            return {name: values[place] for place, name in enumerate(names)}
        found = f"the keys {list(result)}" if is_misnamed else f"{len(values)} values"
        passed = {name: list(np.shape(value)) for name, value in feed.items() if isinstance(value, np.ndarray)}
        raise Unavailable(
            f"given {passed}, the reference returns {found}, and the model's outputs are {list(names)}",
            "Return one array for each, in that order or in a dict under those names.",
        )


def _leaves(result: Any) -> Iterator[Any]:
    """The values inside nested dicts, lists and tuples, in their order."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        for part in result:
            yield from _leaves(part)
    elif result is not None:
        yield result


def _array(value: Any) -> Any:
    """A tensor of any library as an array, or None for whatever is no tensor."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float().numpy() if "bfloat" in str(value.dtype) else value.numpy()
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        array = np.array(value)
        if array.dtype.kind != "O" or all(isinstance(item, str) for item in array.flat):
            return array
    return None


def _call_module(module: Any, feed: dict[str, Any]) -> Any:
    """Call a module as an exporter does: in evaluation mode, and by position unless it knows the inputs' names."""
    torch = sys.modules["torch"]
    weight = next((weight for weight in module.parameters() if weight.is_floating_point()), None)

    def tensor(value: Any) -> Any:
        """Turn an array into a tensor on the device of the module's weights, and floats into the weights' type."""
        if isinstance(value, list):
            return [tensor(item.copy()) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        made = torch.from_numpy(value)
        if weight is None:
            return made
        return made.to(weight.device, weight.dtype if made.is_floating_point() else None)

    tensors = {name: tensor(value) for name, value in feed.items()}
    try:
        by_name = tensors.keys() <= inspect.signature(module.forward).parameters.keys()
    except ValueError:  # a scripted module has no signature
        by_name = False
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        with torch.no_grad():
            return module(**tensors) if by_name else module(*tensors.values())
    finally:
        for part, training in modes:
            part.training = training


@contextlib.contextmanager
def _recording(values: list[Any]) -> Iterator[None]:
    """During the block, add to the list whatever any of PyTorch's modules returns."""
    with contextlib.ExitStack() as stack:
        if hooks := sys.modules.get("torch.nn.modules.module"):
            hook = hooks.register_module_forward_hook(lambda _, __, result: values.extend(map(_array, _leaves(result))))
            stack.callback(hook.remove)
        yield
