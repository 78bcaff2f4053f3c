"""The names of what lies beside data in a folder or an archive, and is none."""

import re

_MARKERS = (
    r"_(SUCCESS|metadata|common_metadata|(started|committed)_.*)|.*_\$folder\$"  # of Spark and Hadoop
    r"|~\$.*|Thumbs\.db|desktop\.ini"
)
_CHECKSUMS = r".*\.(crc|md5|sha\d*)(sums?)?|(md5|sha\d*|check)sums?(\.txt)?"
_NOTES = r".*\.(md|rst)|((.*[-_. ])?readme([-_ ][^.]*)?|licen[cs]e|copying)(\.(txt|html?|pdf))?"
_NO_DATA = re.compile(f"{_MARKERS}|{_CHECKSUMS}|{_NOTES}", re.IGNORECASE)
_WORK_FOLDERS = ("_temporary", "_spark_metadata", "__MACOSX", "__pycache__")
_SET_ASIDE = re.compile(r"_.*|.*(~|\.(bak|backup|old|orig|tmp|temp|part|partial|crdownload|_COPYING_))", re.IGNORECASE)


def is_clutter(name: str, *, folder: bool = False) -> bool:
    """Whether it is hidden, a marker, a checksum, a README, or a folder of another program's work in progress."""
    return name.startswith(".") or (name in _WORK_FOLDERS if folder else bool(_NO_DATA.fullmatch(name)))


def is_set_aside(name: str) -> bool:
    """Whether it may hold rows that are not meant to count: a backup, an unfinished copy, or hidden as Spark hides."""
    return bool(_SET_ASIDE.fullmatch(name))
