"""Finds the input shapes and values that break an ONNX model. See docs/python-api.md."""

# The command imports this package before it can catch a Ctrl-C, so nothing is imported here until it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from shapefuzz.api import assert_passed, check, fix
    from shapefuzz.core.results import ModelReport as Report
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from shapefuzz import api
        from shapefuzz.core.results import ModelReport

        return ModelReport if name == "Report" else getattr(api, name)

    def __dir__():
        return [*globals(), *__all__]


__all__ = ["Report", "assert_passed", "check", "fix"]
