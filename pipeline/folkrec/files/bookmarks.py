"""One user's bookmarks, in the Netscape HTML that Delicious, Pinboard, Shaarli and browsers export."""

import re
from collections.abc import Generator
from html.parser import HTMLParser
from pathlib import PurePosixPath

from folkrec.core.errors import InputError, Question, Reading
from folkrec.core.text import counted
from folkrec.files import packing
from folkrec.files.batch import Batch
from folkrec.files.head import SHOWN_ROWS, Head
from folkrec.files.layout import Layout
from folkrec.files.reader import Part, Reader
from folkrec.files.tag_lists import ListForm, described
from folkrec.files.text import TextFile
from folkrec.files.wanted import Wanted

_SOURCES = {"user": "the file's name", "item": "HREF", "tag": "TAGS", "time": "ADD_DATE"}
_PLACES = {role: k for k, role in enumerate(_SOURCES)}
_NO_PAGES = ("place:", "javascript:")  # a browser's own searches and scripts


class _Links(HTMLParser):
    """Exports do not always escape their text: a title may hold ``<script>``, and an address ``&copy=1``."""

    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__()
        self.by_line: list[tuple[int, dict[str, str]]] = []
        self._last_tag = ""
        self.feed(re.sub(r"&(?!#?\w+;)", "&amp;", text))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = {name: value or "" for name, value in attrs}
        is_bookmark = tag == "a" and self._last_tag == "dt"  # and no link in the note of one, which may be private
        if is_bookmark and not link.get("href", "").startswith(_NO_PAGES):
            self.by_line.append((self.getpos()[0] - 1, link))
        self._last_tag = tag


class Bookmarks(Reader):
    def __init__(self, text: TextFile, wanted: Wanted) -> None:
        self.text, self.file, self.wanted = text, text.file, wanted
        if not set(wanted.roles) <= _SOURCES.keys():
            raise InputError(
                f"{self.file.name} is a file of bookmarks, and has no {' and '.join(wanted.roles)} columns."
            )
        name = PurePosixPath(self.file.name)
        self.user = (name.with_suffix("") if name.suffix.lower() in packing.SUFFIXES else name).stem
        self.layout = Layout(
            labels=list(_SOURCES.values()),
            has_header=True,
            columns={role: _PLACES[role] for role in wanted.roles},
            extras={"time": _PLACES["time"]} if "time" in wanted.extras else {},
            tag_lists=ListForm.separated_by(wanted.tag_separator or ","),
        )

    def head(self) -> Head:
        rows = [self._row(link) for _, link in _Links(self.text.start()).by_line]
        return Head.of_rows(self.file.name, self.layout.labels, rows, has_header=True, shown=list)

    def plain_bytes(self) -> int:
        return super().plain_bytes() if self.text.packing else self.file.size

    def manner(self) -> str | None:
        return "without private bookmarks" if self.wanted.private_bookmarks == "skip" else None

    def read(self, part: Part) -> Generator[Batch, None, None]:
        with self.text.opened() as text:
            links = _Links(text.read())
        found = self._allowed(links.by_line)
        self._check_separator([tags for _, link in found if (tags := link.get("tags", "").strip())])
        rows = [[row[k] for k in self.layout.taken] for row in (self._row(link) for _, link in found)]
        yield Batch.of_rows(len(self.layout.taken), rows, [line for line, _ in found], [], links.getpos()[0])

    def _row(self, link: dict[str, str]) -> list[str]:
        return [self.user, link.get("href", ""), link.get("tags", ""), link.get("add_date", "")]

    def _check_separator(self, lists: list[str]) -> None:
        spaced = [tags for tags in lists if " " in tags]
        is_doubtful = len(spaced) > max(len(lists) / 2, 1) and not any("," in tags for tags in lists)
        if is_doubtful and "tag" in self.wanted.roles and not self.wanted.tag_separator:
            readings = [Reading({"tag_separator": mark}, described(spaced[0].split(mark))) for mark in " ,"]
            raise Question(f"{self.file.name}: its tags may be separated by blanks.", spaced[:SHOWN_ROWS], readings)

    def _allowed(self, links: list[tuple[int, dict[str, str]]]) -> list[tuple[int, dict[str, str]]]:
        """Whatever is learnt from may turn up in another user's list."""
        public = [(line, link) for line, link in links if link.get("private", "0").lower() in ("0", "", "false")]
        choice, is_learnt_from = (
            self.wanted.private_bookmarks,
            self.wanted.takes_data_options and not self.wanted.only_seen,
        )
        if len(public) == len(links) or choice == "read" or not is_learnt_from:
            return links
        if choice == "skip":
            return public
        raise Question(
            f"{self.file.name} has {counted(len(links) - len(public), 'private bookmark')}.",
            [],
            [
                Reading({"private_bookmarks": "skip"}, "leaving private bookmarks out"),
                Reading({"private_bookmarks": "read"}, "letting them be recommended to other users"),
            ],
        )
