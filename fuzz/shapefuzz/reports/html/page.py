"""Fills the page's template."""

from typing import Any

import jinja2
from markupsafe import Markup

from shapefuzz.core.results import DimReport, ModelReport
from shapefuzz.core.text import count, printable
from shapefuzz.reports import phrases, plain
from shapefuzz.reports.html import charts, layout
from shapefuzz.reports.html.case_graph import read_case_graph
from shapefuzz.version import __version__


def html_page(reports: list[ModelReport]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    return environment.get_template("page.html.j2").render(
        reports=reports,
        version=__version__,
        phrases=phrases,
        plain=plain,
        charts=charts,
        layout=layout,
        count=count,
        read_case_graph=read_case_graph,
        largest=_largest,
    )


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _largest(dim: DimReport) -> int:
    return max((high for _, high in (*dim.passed, *dim.failed)), default=1)
