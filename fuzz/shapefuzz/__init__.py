"""Finds the input shapes and values that break an ONNX model. See docs/python-api.md."""

from shapefuzz.api import assert_passed, check, fix
from shapefuzz.core.results import ModelReport as Report

__all__ = ["Report", "assert_passed", "check", "fix"]
