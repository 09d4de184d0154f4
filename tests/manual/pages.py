"""What a page holds: blocks of code, code in its text, links, headings and tables."""

import re
import shlex
from collections import Counter
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from tests.services import ROOT


class Block(NamedTuple):
    language: str
    marks: list[str]  # the words after the language
    text: str
    section: str
    place: str


class Step(NamedTuple):
    """A shell command, and what the page shows it printing."""

    text: str
    shown: str

    @property
    def words(self):
        return shlex.split(self.text.replace("\\\n", ""), comments=True)


class Page:
    def __init__(self, path):
        self.path = path
        self.blocks, self.spans, self.links, self.anchors = [], [], [], set()
        self.rows = []  # of all tables: the section, and each cell by its column's title
        section, repeats = "", Counter()
        tree = SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(path.read_text()))
        for node in tree.walk():
            if node.type == "heading":
                section = "".join(part.content for part in node.walk() if not part.children)
                anchor = re.sub(r"[^\w\- ]", "", section.lower()).replace(" ", "-")
                self.anchors.add(f"{anchor}-{repeats[anchor]}" if repeats[anchor] else anchor)
                repeats[anchor] += 1
            elif node.type in ("fence", "code_block"):
                language, *marks = node.info.split() or ["text"]
                place = f"{path.name}, line {node.map[0] + 1}"
                self.blocks.append(Block(language, marks, node.content, section, place))
            elif node.type == "code_inline":
                self.spans.append(node.content)
            elif node.type in ("link", "image"):
                self.links.append(node.attrs.get("href") or node.attrs["src"])
            elif node.type == "table":
                rows = (row for row in node.walk() if row.type == "tr")
                titles, *body = ([cell.children[0].content for cell in row] for row in rows)
                self.rows += [(section, dict(zip(titles, row, strict=True))) for row in body]


def steps(block):
    """In `console`, commands start with `$ ` and the rest is output. In `sh`, all are commands."""
    found = []
    for line in block.text.splitlines(keepends=True):
        if found and _goes_on(found[-1]):
            found[-1] = Step(found[-1].text + line, "")
        elif block.language == "sh" or line.startswith("$ "):
            found.append(Step(line.removeprefix("$ "), ""))
        else:
            found[-1] = Step(found[-1].text, found[-1].shown + line)
    return [step for step in found if step.words]


def _goes_on(step):
    try:
        shlex.split(step.text, comments=True)
    except ValueError:  # an open quote
        return True
    return step.text.endswith("\\\n")


PAGES = {path.name: Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
