"""JUnit XML: a suite for each model, with a test for its search and one for each cause that was found."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shapefuzz.core.results import ModelReport, Replayed
from shapefuzz.core.severity import fails
from shapefuzz.core.text import printable
from shapefuzz.reports import phrases, plain

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def models_xml(reports: list[ModelReport]) -> str:
    """Return the XML for a run. A finding that does not fail the command is a skipped test."""
    root = Element("testsuites", name="shapefuzz")
    for report in reports:
        seconds = f"{report.seconds:.3f}"
        suite = SubElement(root, "testsuite", name=printable(plain.title(report)), time=seconds)
        search = _test(suite, "search", seconds)
        if report.error or report.interrupted:
            _mark(search, "error", report.error or "The search was interrupted.")
        lines = _search_lines(report) if report.cases else []
        SubElement(search, "system-out").text = "\n".join(map(printable, lines))
        for finding, others in phrases.causes(report):
            test, text = _test(suite, finding.id), plain.finding_text(finding, others)
            if fails(finding, report.strict):
                _mark(test, "failure", finding.diagnosis.headline, text).set("type", finding.kind)
            else:
                _mark(test, "skipped", f"{plain.standing(finding)}: {finding.diagnosis.headline}", text)
    return _document(root)


def _search_lines(report: ModelReport) -> list[str]:
    """Return the output of the test that stands for a model's search: what was tested, and how it ended."""
    return [
        *plain.dim_lines(report),
        *plain.envelope_lines(report),
        *plain.check_lines(report),
        *plain.notes(report),
        *plain.ending_lines(report),
    ]


def _replay_tag(replayed: Replayed) -> str:
    if replayed.outcome == "unusable":
        return "error"
    return "failure" if replayed.fails else "skipped"


def replays_xml(results: list[Replayed]) -> str:
    """Return the XML for a replay, with a test for each case. Only a fixed case passes."""
    root = Element("testsuites", name="shapefuzz")
    suite = SubElement(root, "testsuite", name="replay")
    for replayed in results:
        test, lines = _test(suite, replayed.case), plain.replay_lines(replayed)
        if replayed.outcome != "fixed":
            _mark(test, _replay_tag(replayed), f"{replayed.outcome}: {replayed.detail}", "\n".join(lines))
    return _document(root)


def _test(suite: Element, name: str, seconds: str = "0") -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name), time=seconds)


def _mark(test: Element, tag: str, message: str, text: str = "") -> Element:
    mark = SubElement(test, tag, message=printable(message))
    mark.text = text
    return mark


def _document(root: Element) -> str:
    """Write the counts into the root and each suite, and return the whole as text."""
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
    del root.attrib["skipped"]  # the schema allows it only on a suite
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
