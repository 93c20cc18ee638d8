"""Python's values, as the engine takes them."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

SECOND = 1_000_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def nanoseconds(span: float | timedelta) -> int:
    if isinstance(span, timedelta):
        return span // timedelta(microseconds=1) * 1000
    whole, fraction = divmod(span, 1)
    return int(whole) * SECOND + round(fraction * SECOND)


def moment(time: float | datetime) -> datetime:
    """The time in UTC. A number outside the years 1 to 9999 raises an error."""
    if isinstance(time, datetime):
        return time.astimezone(timezone.utc)
    return datetime.fromtimestamp(time, timezone.utc)


def since_1970(time: float | datetime) -> int:
    return nanoseconds(moment(time) - _EPOCH)
