"""A post's tags as one piece of text: whether a column holds such lists, in which syntax, and their elements."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from folkrec.core import arrow
from folkrec.core.errors import InputError, Question, Reading
from folkrec.files import vocabulary
from folkrec.files.head import SHOWN_ROWS
from folkrec.files.wanted import Wanted

MARKS = "|;,\n\t\x02，、"  # that may separate tags
_WEAK_MARKS = " /+:"  # that may too, but are common within a tag
_SPOKEN = {"none": "", "newline": "\n", "tab": "\t", "^B": "\x02"}  # values of --tag-separator
_MANY_VALUES = 20
_BLANK_ALONE = re.compile(f"[^ {MARKS}] +[^ {MARKS}]")
_NO_LIST = re.compile(r"(?i)|nan?|none|null|<na>|character\(0\)|set\(\)")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_LITERAL = rf"(?:np\.str_\((?:{_QUOTED})\)|[ub]?(?:{_QUOTED})|-?[\d.]+|nan|NaN|None|null|NA|<NA>)"
_IN_ARRAY = r'"(?:[^"\\]|\\.)*"|[^\s",{}]+'


def _literal_element(text: str) -> str:
    text = text[len("np.str_(") : -1] if text.startswith("np.") else text.lstrip("ub")
    if text[0] not in "\"'":
        return "" if _NO_LIST.fullmatch(text) else text
    if "\\" not in text:
        return text[1:-1]
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def _array_element(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[0] == '"' else "" if text == "NULL" else text


def _bare_element(text: str) -> str:
    return "" if text.strip() in ("null", "NULL", "nan") else text


class _Syntax(NamedTuple):
    """A way to write lists that says itself where each element ends."""

    whole: str  # a pattern whose group is the elements, with what lies between them
    element: str
    value_of: Callable[[str], str] = str

    def elements(self, text: str) -> list[str] | None:
        """None if the text is no such list."""
        if found := re.fullmatch(self.whole, text.strip(), re.DOTALL):
            try:
                return list(map(self.value_of, re.findall(self.element, found[1], re.DOTALL)))
            except (ValueError, SyntaxError):
                return None
        return [] if _NO_LIST.fullmatch(text.strip()) else None


# By an example of each. Where two suit a column, the earlier is meant.
_SYNTAXES = {
    "{a,b}": _Syntax(rf"\{{((?:(?:{_IN_ARRAY})(?:,(?:{_IN_ARRAY}))*)?)\}}", _IN_ARRAY, _array_element),  # PostgreSQL
    "['a', 'b']": _Syntax(rf"[\[({{]\s*((?:{_LITERAL}(?![\d.])\s*+,?\s*+)*+)[\])}}]", _LITERAL, _literal_element),
    '"a", "b"': _Syntax(r'("[^"]*"(?:\s*,\s*"[^"]*")*)', '"([^"]*)"'),
    "[a, b]": _Syntax(
        r"""(?:\[|\{(?!.*")|\w*(?:Array|List|Seq)\()(?!\s*['"\[{])(.*)[\]})]""", "[^,]+", _bare_element
    ),  # Spark
    "<a><b>": _Syntax(r"((?:<[^<>]+>\s*)+)", "<([^<>]+)>"),  # Stack Exchange
    "|a|b|": _Syntax(r"\|(.*)\|", r"[^|]+"),
    "#a #b": _Syntax(r"((?:#[^\s#,;|]+\s*)+)", r"#[^\s#]+"),
}
_OPENINGS = (*'[({<|#"', "c(", "WrappedArray(", "Array", "List(")
_UNREADABLE = re.compile(r"\[\s*[\[{]|<\w+Array>")  # lists of records, and pandas's picture of an array
_R_VECTOR = 'c("a", "b")'  # R writes a list of one as the bare tag
_R_SYNTAX = _Syntax(rf"c\(((?:{_LITERAL}(?![\d.])\s*+,?\s*+)++)\)", _LITERAL, _literal_element)


class ListForm(NamedTuple):
    """With neither a syntax nor a separator, each value is one tag."""

    syntax: str = ""
    separator: str = ""

    @classmethod
    def separated_by(cls, option: str) -> "ListForm":
        return cls(separator=_SPOKEN.get(option, option))

    @property
    def example(self) -> str:
        return self.syntax or (self.separator and f"a{self.separator}b")

    def elements(self, text: str) -> list[str] | None:
        if self.syntax == _R_VECTOR:
            found = _R_SYNTAX.elements(text)
            return [text] if found is None and not text.startswith('c("') else found
        if self.syntax:
            return _SYNTAXES[self.syntax].elements(text)
        return text.split(self.separator) if self.separator else [text]

    def split(self, text: pa.Array) -> pa.Array:
        """Each value as a list, or as null if it is not one."""
        if self.separator:
            return pc.split_pattern(text, self.separator)
        return arrow.from_lists(list(map(self.elements, text.to_pylist())))


WHOLE = ListForm()


def form_of(
    values: Sequence[str], file: str, name: str, wanted: Wanted, posts_repeat: Callable[[], bool]
) -> ListForm | None:
    """How the column `name`, of which these are some values, is to be split. None if they show no sign of lists."""
    if (separator := wanted.tag_separator) == "none":
        return WHOLE
    values = [value for value in map(str.strip, values) if value]
    expects_lists = separator is not None or vocabulary.is_plural(name)
    if 2 * len(strange := list(filter(_UNREADABLE.match, values))) > len(values):
        raise InputError(
            f"{file} has lists of tags that cannot be read, such as {strange[0][:60]!r}. Save them as lists of text."
        )
    if syntax := _syntax_of(values, expects_lists):
        return ListForm(syntax=syntax)
    if separator is not None or vocabulary.is_sequence(name):
        return ListForm.separated_by(separator or " ")
    present = set("".join(values))
    marks = [
        mark for mark in MARKS + _WEAK_MARKS if mark in present and _may_separate(mark, values, name, posts_repeat)
    ]
    if not marks:
        return None
    marks.sort(key=lambda mark: (mark in _WEAK_MARKS, mark == " ", -sum(mark in value for value in values)))
    examples = [value for value in dict.fromkeys(values) if marks[0] in value][:SHOWN_ROWS]
    readings = [_reading(wanted, mark, next(value for value in values if mark in value)) for mark in marks]
    doubt = f"{file}: {repr(name) if name else 'the tag column'} may hold lists of tags, or single tags."
    raise Question(doubt, examples, [*readings, _reading(wanted, "", examples[0])])


def _reading(wanted: Wanted, separator: str, example: str) -> Reading:
    spoken = next((word for word, own in _SPOKEN.items() if own == separator), separator)
    tags = ListForm(separator=separator).elements(example) or []
    return Reading({wanted.separator_option: spoken}, described(tags))


def described(tags: Sequence[str]) -> str:
    shown = [repr(tag.strip()[:60]) for tag in tags if tag.strip()]
    return f"tag{'s' * (len(shown) > 1)} {' and '.join(shown[:5])}" if shown else "no tag"


def _syntax_of(values: Sequence[str], expects_lists: bool) -> str | None:
    """The one that most values have. A few tags such as ``[live]`` do not make a column of lists."""
    if not any(value.startswith(_OPENINGS) for value in values):
        return None
    distinct = [value for value in dict.fromkeys(values) if not _NO_LIST.fullmatch(value)]
    if any(value.startswith('c("') and _R_SYNTAX.elements(value) for value in distinct):
        return _R_VECTOR
    if 2 * sum(value.startswith(_OPENINGS) for value in distinct) <= len(distinct):
        return None
    fitting = {
        name: [tags for tags in map(syntax.elements, distinct) if tags is not None]
        for name, syntax in _SYNTAXES.items()
    }
    best = max(fitting, key=lambda name: len(fitting[name]))
    lists = fitting[best]
    if 2 * len(lists) <= len(distinct) or (best == "#a #b" and len(lists) < len(distinct)):
        return None
    has_several = any(len(tags) > 1 for tags in lists)
    if best in ("#a #b", '"a", "b"'):  # where a single tag needs no unpacking
        return best if has_several else None
    has_quotes = any(value.startswith(('["', "['")) for value in distinct)
    return best if expects_lists or has_several or has_quotes or len(lists) >= SHOWN_ROWS else None


def _may_separate(mark: str, values: Sequence[str], name: str, posts_repeat: Callable[[], bool]) -> bool:
    """Single tags hold commas and blanks too. A list's parts, unlike theirs, turn up in other values."""
    is_weak = mark in _WEAK_MARKS
    if is_weak and vocabulary.is_usual(name) and not vocabulary.is_plural(name):
        return False
    marked = [value for value in values if (_BLANK_ALONE.search(value) if mark == " " else mark in value)]
    if not marked:
        return False
    parts = {value: {part.strip() for part in value.split(mark)} - {""} for value in values}
    uses = Counter(part for own in parts.values() for part in own)
    are_most = 2 * len(marked) > len(values)
    if is_weak:
        recurring = sum(all(uses[part] > 1 for part in parts[value]) for value in marked)
    else:
        recurring = sum(any(uses[part] > 1 for part in parts[value]) for value in marked)
    do_recur = recurring > 1 and 10 * recurring >= len(values)
    if vocabulary.is_plural(name):
        return not is_weak or are_most or do_recur
    return (do_recur or (are_most and len(marked) >= (_MANY_VALUES if is_weak else 2))) and not posts_repeat()
