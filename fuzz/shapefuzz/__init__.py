"""Finds the input shapes and values that break an ONNX model. See docs/python-api.md."""

from shapefuzz.api import assert_passed, check
from shapefuzz.core.results import ModelReport as Report
from shapefuzz.fix_api import fix

__all__ = ["Report", "assert_passed", "check", "fix"]
