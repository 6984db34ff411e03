"""The page is built as a tree, so that no name from a model can become markup."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement

from tfrewrite.report.text import printable


def add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    """`kind` is the CSS class. An _ in an attribute's name stands for a hyphen."""
    named = {name.replace("_", "-"): printable(str(value)) for name, value in attributes.items()}
    element = SubElement(parent, tag, {**named, "class": kind} if kind else named)
    element.text = printable(text)
    return element


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"…{text[1 - length :]}"
