"""GitHub's REST API, at one pinned version."""

from __future__ import annotations

import datetime as dt
import email.utils
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import puppi_adapter_http as http

if TYPE_CHECKING:
    import httpx

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# The main limit resets each hour.
_MAX_WAIT_SECONDS, _UNTOLD_WAIT_SECONDS = 3700, 60


class Client(http.Client):
    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        settings = {"base_url": config.get("base_url", "https://api.github.com"), "headers": _HEADERS}
        super().__init__(
            {**settings, "max_wait_seconds": _MAX_WAIT_SECONDS}, {"bearer_token": secrets.get("token", "")}
        )

    def now(self, repo: str) -> dt.datetime:
        """By GitHub's clock. It also shows that the repository can be read."""
        return email.utils.parsedate_to_datetime(self.get(f"/repos/{repo}").headers["date"])

    def retry_after(self, response: httpx.Response) -> float | None:
        told = super().retry_after(response)
        limited = response.status_code == 429 or (response.status_code == 403 and "rate limit" in response.text.lower())
        return _UNTOLD_WAIT_SECONDS if limited and not told and "retry-after" not in response.headers else told
