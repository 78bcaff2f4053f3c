"""What columns are usually called."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

# Each axis's own word comes first.
_WORDS = {
    "user": "user uid member account customer owner author profile",
    "item": "item iid resource movie artist bookmark url link uri document doc product book article "
    "paper track song album photo image video content object publication",
    "tag": "tag tid keyword label hashtag",
}
WORDS = {axis: words.split() for axis, words in _WORDS.items()}
# As often as not, these are something about the item, or a verdict on it.
_WEAK_WORDS = {"owner", "author", "profile", "artist", "album", "image", "content", "label"}
_LOOSE_ENDINGS = ("name", "names", "value", "text", "key")
_ENDINGS = {  # from the surest on
    "user": ("id", "", *_LOOSE_ENDINGS),
    "item": ("id", "", *_LOOSE_ENDINGS),
    "tag": ("id", "", "s", "ids", "list", *_LOOSE_ENDINGS),
}
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$")


class Name(NamedTuple):
    word: str
    ending: str


_AXIS_NAMES = {
    axis: {word + ending: Name(word, ending) for word in words for ending in _ENDINGS[axis]}
    for axis, words in WORDS.items()
}


def _with_endings(words: Iterable[str], *endings: str) -> set[str]:
    return {word + ending for word in words for ending in endings}


# The names of every other role, in groups from the surest on. A weight is taken only when the user names it.
_OTHER_NAMES = {
    "id": [
        {"id"},
        *(_with_endings(words, ending) for words in (["item"], WORDS["item"]) for ending in ("id", "")),
        _with_endings(WORDS["item"], *_LOOSE_ENDINGS),
        {"tagid"},
    ],
    "name": [
        {"name"},
        {"title"},
        {"value"},
        _with_endings(WORDS["item"] + WORDS["tag"], *_LOOSE_ENDINGS),
        {"tag", "label"},
    ],
    "subject": [_with_endings(["genre", "category", "categorie", "subject", "topic"], "", "s", "id", "ids", "name")],
    "spelling": [{"spelling"}, {"alias", "variant", "synonym", "from", "old"}],
    "preferred tag": [{"preferredtag", "tag"}, {"canonical", "canonicaltag", "preferred", "target", "to", "new"}],
    "rank": [{"rank", "position", "ranking"}],
    "score": [
        {"score"},
        {
            "prediction",
            "predicted",
            "ypred",
            "pred",
            "est",
            "estimate",
            "predictedrating",
            "predictedscore",
            "probability",
            "similarity",
        },
    ],
    "time": [
        {"timestamp", "unixtimestamp", "unixtime", "timestampms", "epoch", "datetime", "ts"},
        {"createdat", "created", "taggedat", "postedat", "addedat", "ratedat", "eventtime", "createdutc", "adddate"},
        {"date", "createdon", "dateadded", "creationdate"},
        {"time"},
    ],
    "rating": [{"rating", "stars"}],
    "verdict": [
        {"label", "click", "clicked", "isclick", "like", "liked", "vote", "score", "relevance", "relevant", "target"}
    ],
}
_USUAL = set().union(*_AXIS_NAMES.values(), *_OTHER_NAMES["id"], *_OTHER_NAMES["name"], {"rank", "score"})
DATE_PARTS = ("day", "month", "year")


@lru_cache(maxsize=1024)  # a folder's files share their names
def plain(name: str) -> str:
    """Without case, punctuation, or the type that RecBole's headers add."""
    return re.sub(r"[\W_]", "", _RECBOLE_TYPE.sub("", name).casefold())


def is_usual(name: str) -> bool:
    return plain(name) in _USUAL


def is_plural(name: str) -> bool:
    return plain(name).endswith(("s", "list"))


def is_numbered_tag(name: str) -> bool:
    """Such as ``tag2`` or ``tags.0``."""
    return bool(re.fullmatch(r"(tag|keyword)s?\d+", plain(name)))


def is_sequence(name: str) -> bool:
    """RecBole's type for values with blanks between them."""
    return name.strip().endswith(":token_seq")


def is_weak(name: str, role: str) -> bool:
    found = _AXIS_NAMES.get(role, {}).get(plain(name))
    return found is not None and found.word in _WEAK_WORDS


def mentions(name: str, axis: str) -> bool:
    """Whether one of its words is one for this axis, as in ``blocked_item`` or ``BlockedItemId``."""
    return any(word.casefold() in _AXIS_NAMES[axis] for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name))


def named_for(axis: str, header: Sequence[str]) -> dict[int, Name]:
    """Every column that has one of the axis's names, the surest first."""
    found = {k: _AXIS_NAMES[axis][plain(name)] for k, name in enumerate(header) if plain(name) in _AXIS_NAMES[axis]}
    return dict(sorted(found.items(), key=lambda pair: (pair[1].word != axis, _ENDINGS[axis].index(pair[1].ending))))


def fitting(role: str, header: Sequence[str]) -> list[int]:
    """The columns that could play this role, by their names. There are several when the names do not settle it."""
    if role not in WORDS:
        names = [plain(name) for name in header]
        by_group = ([k for k, name in enumerate(names) if name in group] for group in _OTHER_NAMES.get(role, ()))
        return next(filter(None, by_group), [])
    surest: dict[str, Name] = {}  # beside user_id, user_name is the same user
    found = {k: name for k, name in named_for(role, header).items() if surest.setdefault(name.word, name) == name}
    others = [name for word, name in surest.items() if word != role]
    if role in surest:
        only_weak_rivals = all(name.word in _WEAK_WORDS and name.ending != "id" for name in others)
        if surest[role].ending not in _LOOSE_ENDINGS or only_weak_rivals:
            return [k for k, name in found.items() if name.word == role]
    return list(found)


def called(given: str, header: Sequence[str]) -> list[int]:
    """The columns with this name, or else with a name like it, or else at this position."""
    return (
        [k for k, name in enumerate(header) if name.strip() == given]
        or [k for k, name in enumerate(header) if plain(name) and plain(name) == plain(given)]
        or ([int(given) - 1] if is_position(given) and int(given) <= len(header) else [])
    )


def is_position(given: str | None) -> bool:
    return given is not None and given.isdecimal() and int(given) > 0
