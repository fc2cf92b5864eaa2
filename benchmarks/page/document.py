"""The marked blocks of the performance page, and the saved results that fill them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from page import tables
from sateen.bench._results import Results
from sateen.bench._suites import OVERHEADS, SUITES

Key = tuple[str, str]  # a device and a suite

_SUMMARY = "summary"
_BLOCK = re.compile(r"^<!-- (cpu|cuda) (\S+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


def by_suite(run: Results) -> dict[str, Results]:
    """Raises ValueError for a run whose figures would mislead under the page's headings."""
    if run.failed:
        raise ValueError(f"its suite {next(iter(run.failed))} failed")
    found = {OVERHEADS: Results(run.machine, overheads=run.overheads)} if run.overheads else {}
    own_family = {each.name: each.family for each in SUITES}
    for suite in run.suites:
        tuned = any(each.tuned and not each.untuned for each in suite.measurements)
        if tuned or suite.forced_family != own_family.get(suite.name):
            raise ValueError(f"{suite.name} ran with --tune or --family, and the page is untuned")
        listed = [each for each in suite.measurements if not each.neighbour]
        own = found.setdefault(suite.name, Results(run.machine))
        own.suites.append(replace(suite, measurements=listed))
    return found


def keys_of(page: str) -> list[Key]:
    return [(block[1], block[2]) for block in _BLOCK.finditer(page) if block[2] != _SUMMARY]


def filled(page: str, saved: Mapping[Key, Results]) -> str:
    """A block whose results are not all saved stays as it is."""
    links = {
        (block[1], block[2]): f"[{block[2]}](#{_anchor(page[: block.start()])})"
        for block in _BLOCK.finditer(page)
    }

    def fill(block: re.Match[str]) -> str:
        device, name = block.groups()
        keys = [key for key in keys_of(page) if key[0] == device and name in (key[1], _SUMMARY)]
        if not all(key in saved for key in keys):
            return block[0]
        if name == _SUMMARY:
            text = tables.summary({links[key]: saved[key] for key in keys})
        else:
            text = tables.table_of(saved[device, name])
        return f"<!-- {device} {name} -->\n{text}\n<!-- end -->"

    return _BLOCK.sub(fill, page)


def _anchor(text: str) -> str:
    """That of the last heading, as GitHub makes it."""
    slugs = [
        re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in _HEADING.findall(text)
    ]
    earlier = Counter(slugs)[slugs[-1]] - 1
    return f"{slugs[-1]}-{earlier}" if earlier else slugs[-1]
