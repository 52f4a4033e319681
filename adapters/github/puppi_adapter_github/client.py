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
_MAX_WAIT_SECONDS, _DEFAULT_WAIT_SECONDS = 3700, 60


class Client(http.Client):
    """A client for GitHub's REST API, at one pinned version, which waits out rate limits."""

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        settings = {"base_url": config.get("base_url", "https://api.github.com"), "headers": _HEADERS}
        super().__init__(
            {**settings, "max_wait_seconds": _MAX_WAIT_SECONDS}, {"bearer_token": secrets.get("token", "")}
        )

    def now(self, repo: str) -> dt.datetime:
        """Return the time by GitHub's clock. The request also proves that the repository `repo` can be read."""
        return email.utils.parsedate_to_datetime(self.get(f"/repos/{repo}").headers["date"])

    def retry_after(self, response: httpx.Response) -> float | None:
        """Return the seconds to wait if a response is one of GitHub's rate limits, or else None."""
        wait = super().retry_after(response)
        limited = response.status_code == 429 or (response.status_code == 403 and "rate limit" in response.text.lower())
        return _DEFAULT_WAIT_SECONDS if limited and not wait and "retry-after" not in response.headers else wait
