"""What a server's processes are told, through their environment."""

from collections.abc import Sequence
from dataclasses import dataclass

SETTINGS, TOKEN = "FOLKREC_SERVER", "FOLKREC_TOKEN"
MAX_BODY_BYTES = 1 << 20
MAX_QUERY_BYTES = 32 << 10
MAX_POSTS = 1000  # in a body
MAX_VALUES = 1000  # of a repeated parameter, and tags in a post
MAX_RANK = 1000  # `offset` + `n`
MAX_EXPLAINED = 100  # `n`, with `why`


@dataclass(frozen=True)
class ServerSettings:
    store: str
    is_private: bool  # whether only this machine can reach it
    hosts: Sequence[str]  # names that it may be reached by, beside those of loopback
    cache_bytes: int
