"""An HTTP client with credentials, retries and limits."""

from __future__ import annotations

import contextlib
import datetime as dt
import email.utils
import logging
import math
import random
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from puppi import PuppiError, TransientError
from puppi_adapter_http.pages import Pager, Paging

if TYPE_CHECKING:
    import httpx
    import tenacity

_MAX_REDIRECTS = 10
_TRANSIENT_STATUSES = (408, 500, 502, 503, 504)
_log = logging.getLogger("puppi.http")


class HttpError(PuppiError):
    """An HTTP failure that a retry would not change. `status` is the response's status code, or 0 if it is unknown."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Retryable(TransientError):
    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Client:
    """A client for a JSON API, with credentials, retries and paging.

    Credentials and configured headers go only to the origin of the base URL, whatever a redirect or a link says.
    """

    read_only = False

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        import httpx

        self._url_is_secret = "url" in secrets
        try:
            self._base = httpx.URL(secrets.get("url") or config.get("base_url") or "")
        except httpx.InvalidURL:
            self._base = httpx.URL()
        if self._base.scheme not in ("http", "https") or not self._base.host:
            raise PuppiError(
                "An http connection needs `base_url`, or the secret `url`, like https://api.example.com/v1."
            )
        if not isinstance(headers := config.get("headers") or {}, Mapping):
            raise PuppiError('`headers` must be an object, like {"Accept": "application/json"}.')
        self._headers = {str(name): str(value) for name, value in headers.items()}
        self._query = dict(self._base.params)
        if token := secrets.get("bearer_token"):
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        if key := secrets.get("api_key", "").strip():
            if name := config.get("api_key_query"):
                self._query[name] = key
            if config.get("api_key_header") or not name:
                self._headers[config.get("api_key_header") or "X-API-Key"] = key
        self._login = (self._base.username, self._base.password) if self._base.userinfo else None
        self._retries, self._max_wait = config.get("retries", 4), config.get("max_wait_seconds", 900)
        self._max_bytes = config.get("max_response_bytes", 100_000_000)
        # Its own line for each request would put the whole URL in the attempt's log.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._http = httpx.Client(timeout=config.get("timeout_seconds", 60), headers={"User-Agent": "puppi"})

    def get(
        self, path: str = "", params: Mapping[str, Any] | None = None, *, headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """Send a GET request. `path` is added to the base URL, unless it is a whole URL. Any status but 2xx raises."""
        return self.request("GET", path, params, headers=headers)

    def post(
        self, path: str = "", json: Any = None, params: Mapping[str, Any] | None = None, **options: Any
    ) -> httpx.Response:
        """Send a POST request. It is retried only if it cannot have taken effect, or with `idempotent=True`."""
        return self.request("POST", path, params, json=json, **options)

    def request(
        self,
        method: str,
        path: str = "",
        params: Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        data: Mapping[str, Any] | None = None,
        idempotent: bool = False,
    ) -> httpx.Response:
        """Send a request, follow its redirects, and retry transient failures. Any status but 2xx raises.

        A method other than GET or HEAD is retried only if it cannot have taken effect, or with `idempotent=True`.
        """
        import tenacity

        reads = (method := method.upper()) in ("GET", "HEAD")
        if self.read_only and not reads:
            raise PuppiError(f"Cannot {method}: the connection is bound with read_only. Remove that to write.")
        url = self._url(path).copy_merge_params(
            {name: value for name, value in (params or {}).items() if value is not None}
        )
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Retryable),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=self._wait,
            reraise=True,
        )
        return retrying(self._try, method, url, dict(headers or {}), {"json": json, "data": data}, reads or idempotent)

    def paginate(self, path: str, params: Mapping[str, Any] | None = None, **paging: Unpack[Paging]) -> Iterator[Any]:
        """Yield every record of every page of a list."""
        fetch, position = self.pager(path, params, **paging), None
        while True:
            records, position = fetch(position)
            yield from records
            if position is None:
                return

    def pager(self, path: str, params: Mapping[str, Any] | None = None, **paging: Unpack[Paging]) -> Pager:
        """Make a `fetch` function for `ctx.process_pages`. The page positions that it returns hold no credential."""
        return Pager(self, path, params or {}, paging)

    def without_credentials(self, url: httpx.URL) -> str:
        """Return a URL without its login, or the query parameters that the connection adds, such as an API key."""
        for name in self._query:
            url = url.copy_remove_param(name) if name in url.params else url
        return str(url.copy_with(userinfo=b""))

    def retry_after(self, response: httpx.Response) -> float | None:
        """Return the seconds to wait if a response is a rate limit, or else None. Override it for an API's signals."""
        headers = response.headers
        if response.status_code not in (403, 429, 503):
            return None
        with contextlib.suppress(KeyError, ValueError, TypeError):
            if (header := headers["retry-after"].strip())[:1].isdigit():
                return float(header)
            return email.utils.parsedate_to_datetime(header).replace(tzinfo=dt.UTC).timestamp() - time.time()
        with contextlib.suppress(KeyError, ValueError):
            if headers["x-ratelimit-remaining"] == "0" and math.isfinite(reset := float(headers["x-ratelimit-reset"])):
                # Some APIs give a moment, and others a span.
                return reset - time.time() + 1 if reset > 10**9 else reset
        return 0 if response.status_code == 429 else None

    def is_passing(self, response: httpx.Response) -> bool:
        """Return whether a failed response is transient, so that the same request may yet succeed."""
        return response.status_code in _TRANSIENT_STATUSES

    def check(self) -> str:
        """Test the connection for `puppi doctor`. A base URL often has no page, so only a refused key is an error."""
        self._retries = 0
        try:
            return (
                f"{self._base.host} answers with {self.request('HEAD' if self._url_is_secret else 'GET').status_code}"
            )
        except HttpError as error:
            if error.status in (0, 401) or (error.status == 403 and not self._url_is_secret):
                raise
            return f"{self._base.host} answers with {error.status}"

    def close(self) -> None:
        """Close the client's connections."""
        self._http.close()

    def _url(self, path: str) -> httpx.URL:
        import httpx

        try:
            if path.startswith(("http://", "https://")):
                return httpx.URL(path)
            base = self.without_credentials(self._base).partition("#")[0].removesuffix("?")
            return httpx.URL(f"{base.rstrip('/')}/{path.lstrip('/')}" if path else base)
        except httpx.InvalidURL as error:
            raise PuppiError(f"A request's URL is not valid: {error}. Correct its path.") from None

    def _wait(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, _Retryable)
        wait = max(
            error.wait or 0, min(0.25 * 2**state.attempt_number, 30) * random.uniform(0.8, 1.2) * (not error.wait)
        )
        if state.attempt_number <= self._retries:
            _log.warning("%s Trying again in %.1fs.", error, wait)
        return float(wait)

    def _try(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: dict[str, Any], repeatable: bool
    ) -> httpx.Response:
        import httpx

        first, name = (
            url,
            f"{method} {url.host}{f':{url.port}' if url.port else ''}{'' if self._url_is_secret else url.path}",
        )
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                response = self._send(method, url, headers if _origin(url) == _origin(first) else {}, body, name)
                if not response.has_redirect_location:
                    return self._check_status(response, name, repeatable)
                url = httpx.URL(self.without_credentials(url.join(response.headers["location"])))
                if response.status_code == 303:
                    method, body = "GET", {}
                elif method not in ("GET", "HEAD") and (response.status_code < 307 or _origin(url) != _origin(first)):
                    raise HttpError(
                        f"{name} was redirected to {url.host}, which would drop or expose its body. Correct the URL."
                    )
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            # Without its cause, whose text may hold the URL or a header.
            permanent = not isinstance(error, httpx.TransportError) or isinstance(
                error, httpx.LocalProtocolError | httpx.UnsupportedProtocol
            )
            fault = f"{name} failed with {type(error).__name__}"
            if "CERTIFICATE" in str(error):
                raise HttpError(
                    f"{name} failed: its certificate is not trusted. Set SSL_CERT_FILE to its authority's."
                ) from None
            if not permanent and (repeatable or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)):
                raise _Retryable(f"{fault}. Check that the server is up.") from None
            raise HttpError(f"{fault}. Check the connection's URL, headers and secrets.") from None
        raise HttpError(f"{name} was redirected over {_MAX_REDIRECTS} times. Correct the URL.")

    def _send(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: dict[str, Any], name: str
    ) -> httpx.Response:
        import httpx

        trusted = _origin(url) == _origin(self._base)
        if trusted:
            url, headers = url.copy_merge_params(self._query) if self._query else url, {**self._headers, **headers}
        with self._http.stream(method, url, headers=headers, auth=self._login if trusted else None, **body) as response:
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > self._max_bytes:
                    raise HttpError(
                        f"{name} gave over {self._max_bytes:,} bytes. Ask for smaller pages, or raise "
                        "`max_response_bytes`."
                    )
        kept = [
            pair for pair in response.headers.raw if pair[0].lower() not in (b"content-encoding", b"content-length")
        ]
        request = httpx.Request(method, self.without_credentials(url))
        return httpx.Response(response.status_code, headers=kept, content=bytes(content), request=request)

    def _check_status(self, response: httpx.Response, name: str, repeatable: bool) -> httpx.Response:
        if response.is_success:
            return response
        # The body is never truncated: a secret that is cut short would no longer be recognised and masked.
        excerpt = " ".join(response.text.split()) if len(response.content) < 2000 else ""
        fault = f"{name} gave {response.status_code} {response.reason_phrase}{f': {excerpt}' if excerpt else ''}."
        wait = self.retry_after(response)
        if wait is not None and wait > self._max_wait:
            raise HttpError(
                f"{fault} It asks for a wait of {wait:.0f}s. Run later, or raise `max_wait_seconds`.",
                response.status_code,
            )
        if wait is not None or (repeatable and self.is_passing(response)):
            raise _Retryable(fault, wait and max(wait, 0))
        remedy = "Check the connection's credentials." if response.status_code in (401, 403) else "Check the request."
        raise HttpError(f"{fault} {remedy}", response.status_code)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
