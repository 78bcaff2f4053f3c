"""Forgotten users, who are known by a keyed hash so that their ids need be kept nowhere."""

import hashlib
from dataclasses import dataclass

_DIGEST_BYTES = 16


@dataclass(frozen=True)
class Forgotten:
    key: bytes = b""
    digests: frozenset[bytes] = frozenset()

    def digest_of(self, user: str) -> bytes:
        return hashlib.blake2b(user.encode(errors="replace"), key=self.key, digest_size=_DIGEST_BYTES).digest()

    def has(self, user: str) -> bool:
        return bool(self.digests) and self.digest_of(user) in self.digests

    @property
    def identity(self) -> str:
        """It differs for every set of users. See `runtime.identity`."""
        return hashlib.sha256(b"".join(sorted(self.digests))).hexdigest()[:24]
