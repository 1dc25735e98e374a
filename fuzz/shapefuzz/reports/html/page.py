"""Fills each page's template. Whatever comes from a model stays text."""

from typing import Any

import jinja2
from markupsafe import Markup

from shapefuzz.core.profiles import Profile
from shapefuzz.core.results import DimReport, ModelReport
from shapefuzz.core.severity import fails
from shapefuzz.core.text import count, printable
from shapefuzz.reports import checks, phrases, plain, profiles, serving
from shapefuzz.reports.html import charts, layout
from shapefuzz.reports.html.case_graph import read_case_graph
from shapefuzz.version import __version__


def html_page(reports: list[ModelReport]) -> str:
    helpers = {"phrases": phrases, "plain": plain, "layout": layout, "count": count, "largest": _largest}
    helpers |= {"checks": checks, "fails": fails}
    return _render("page.html.j2", reports=reports, read_case_graph=read_case_graph, **helpers)


def profile_page(profile: Profile) -> str:
    return _render("profile.html.j2", profile=profile, settings=serving.settings_of(profile), words=profiles)


def _largest(dim: DimReport) -> int:
    return max((high for _, high in (*dim.passed, *dim.failed)), default=1)


def _render(template: str, **values: Any) -> str:
    """Return a page from its template. Every value is escaped, since names in a model may hold markup."""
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
