"""Reads the README and the pages under docs/."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[3]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


class Block(NamedTuple):
    heading: str
    line: int
    code: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    def prose(self):
        """The text with its code blanked, so that offsets stay the same."""
        return _FENCE.sub(lambda fence: " " * len(fence[0]), self.path.read_text())

    def blocks(self, language):
        text, prose = self.path.read_text(), self.prose()
        return [
            Block(_HEADING.findall(prose, 0, at)[-1], text.count("\n", 0, at) + 2, fence[2])
            for fence in _FENCE.finditer(text)
            for at in [fence.start()]
            if fence[1] == language
        ]

    def links(self):
        """The targets of its relative links and images."""
        return re.findall(r"\]\((?!https?:)([^)]+)\)", self.prose())

    def anchors(self):
        """As GitHub makes them: the second heading of a name ends in -1."""
        names = [
            re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            for heading in _HEADING.findall(self.prose())
        ]
        return {
            f"{name}-{i}" if i else name for name in set(names) for i in range(names.count(name))
        }

    def run(self, blocks):
        """Runs Python blocks in one namespace. A traceback names the page's own lines."""
        namespace = {"__name__": "__main__"}
        for block in blocks:
            exec(compile("\n" * (block.line - 1) + block.code, self.path, "exec"), namespace)


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
