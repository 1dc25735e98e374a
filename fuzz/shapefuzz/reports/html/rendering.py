"""Fills a page's template. Whatever comes from a model stays text."""

from typing import Any

import jinja2
from markupsafe import Markup

from shapefuzz.core.text import printable
from shapefuzz.reports.html import charts
from shapefuzz.version import __version__


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    return environment.get_template(template).render(version=__version__, charts=charts, **values)


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
