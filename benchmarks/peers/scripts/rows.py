"""The rows that every tool loads."""

import datetime as dt

PAGE = 10_000
_START, _SECOND = dt.datetime(2026, 1, 1, tzinfo=dt.UTC), dt.timedelta(seconds=1)
_STATUSES = ("new", "paid", "sent", "void")


def pages(count, changed=-1, step=1):
    for first in range(0, count, PAGE)[::step]:
        yield [
            {
                "id": n,
                "account": n % 9973,
                "name": f"name {n}",
                "email": f"user{n}@example.com",
                "status": "lost" if n == changed else _STATUSES[n % 4],
                "amount": n / 7,
                "active": n % 3 == 0,
                "created": _START + n * _SECOND,
            }
            for n in range(first, min(first + PAGE, count))
        ]
