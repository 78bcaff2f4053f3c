"""Times are int64 microseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

NO_TIME = 2**63 - 1  # later than any, so that the earliest of some times is a known one if there is one
MICROSECONDS = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_time(time: int) -> str:
    return (_EPOCH + timedelta(microseconds=int(time))).isoformat().replace("+00:00", "Z")
