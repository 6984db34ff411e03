"""The report for a CI system's test view: one test case for each model."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree

from tfrewrite.report.findings import Findings
from tfrewrite.report.text import details, headline, printable, summary


def render_junit(reports: Sequence[Findings]) -> str:
    errors = sum(report.status == "error" for report in reports)
    counts = {"tests": len(reports), "failures": sum(not report.ok for report in reports) - errors, "errors": errors}
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "tfrewrite", **totals})
    for report in reports:
        names = {"classname": printable(f"tfrewrite.{report.target}"), "name": printable(report.path)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if report.ok:
            body = ElementTree.SubElement(case, "system-out")
        else:
            tag = "error" if report.status == "error" else "failure"
            body = ElementTree.SubElement(case, tag, {"type": report.status, "message": printable(summary(report))})
        body.text = "\n".join(map(printable, [headline(report), *details(report, verbose=True)]))
        if report.warnings:
            ElementTree.SubElement(case, "system-err").text = "\n".join(map(printable, report.warnings))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode()
