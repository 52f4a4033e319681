"""An HTTP client with credentials, retries and limits."""

from __future__ import annotations

import contextvars
import logging
import random
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import urlencode

from puppi import PuppiError
from puppi.plugin import Secrets
from puppi_adapter_http import limits, logins, urls
from puppi_adapter_http.errors import HttpError, Retryable
from puppi_adapter_http.notes import Notes
from puppi_adapter_http.options import Paging
from puppi_adapter_http.pages import Pager

if TYPE_CHECKING:
    import httpx
    import tenacity

_MAX_REDIRECTS = 10
_TRANSIENT_STATUSES = (408, 500, 502, 503, 504)
# Stands in a link for the value of a query parameter that the connection adds.
_WITHHELD = "~withheld~"
# Set while `check` runs: `doctor` should answer at once, and not wait out a backoff.
_CHECKING = contextvars.ContextVar("checking", default=False)
_log = logging.getLogger("puppi.http")


class Client:
    """A client for a JSON API, with credentials, retries and paging.

    Credentials and configured headers go only to the origin of the base URL, whatever a redirect or a link says.

    A subclass gets basic auth and OAuth2 only if it passes `log_in=True`, since it may have its own use for fields
    such as `username`.
    """

    # Whether requests that may write are refused. Puppi sets it for a `read_only` binding, and in a preview.
    read_only = False

    def __init__(self, config: Mapping[str, Any], secrets: Mapping[str, str], *, log_in: bool = False) -> None:
        import httpx

        from puppi_adapter_http.proxies import ProxyRouter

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
        self._query, self._key_name = dict(self._base.params), config.get("api_key_query")
        if token := secrets.get("bearer_token"):
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        login = logins.method_of(config, secrets) if log_in or type(self) is Client else None
        key = secrets.get("api_key", "").strip()
        if login == "basic":
            username, key = (key, "") if config.get("api_key_username") else (config["username"], key)
            self._headers["Authorization"] = logins.basic(username, secrets.get("password", ""), Secrets(secrets))
        if key:
            if name := config.get("api_key_query"):
                self._query[name] = key
            if config.get("api_key_header") or not name:
                self._headers[config.get("api_key_header") or "X-API-Key"] = key
        self._login = (self._base.username, self._base.password) if self._base.userinfo and not login else None
        self._retries, self._max_wait = config.get("retries", 4), config.get("max_wait_seconds", 900)
        self._max_bytes = config.get("max_response_bytes", 100_000_000)
        self._notes = Notes()
        self._login_client = _token_client(config) if login == "oauth" else None
        self._oauth_login = logins.OAuth(config, Secrets(secrets), self._post_for_token) if login == "oauth" else None
        # Its own line for each request would put the whole URL in the attempt's log.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._http = httpx.Client(
            timeout=config.get("timeout_seconds", 60), headers={"User-Agent": "puppi"}, transport=ProxyRouter()
        )

    def get(
        self, path: str = "", params: Mapping[str, Any] | None = None, *, headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """Send a GET request. `path` is added to the base URL, unless it is a whole URL. Any status but 2xx raises."""
        return self.request("GET", path, params, headers=headers)

    def post(
        self, path: str = "", json: Any = None, params: Mapping[str, Any] | None = None, **options: Any
    ) -> httpx.Response:
        """Send a POST request. It is retried only if it cannot have taken effect, or with `idempotent=True`.

        `json` is its body, and `options` are those of `request`.
        """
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
        reads: bool = False,
    ) -> httpx.Response:
        """Send a request, follow its redirects, and retry transient failures. Any status but 2xx raises.

        `path` is added to the base URL, unless it is a whole URL. The body is `json`, or the form `data`.

        A method other than GET or HEAD is retried only if it cannot have taken effect, or with `idempotent=True`.
        `reads=True` says that it changes nothing, as with a search, so it is also allowed with `read_only`.
        """
        import tenacity

        reads = (method := method.upper()) in ("GET", "HEAD") or reads
        if self.read_only and not reads:
            raise PuppiError(f"Cannot {method}: the connection is bound with read_only, or this is a preview.")
        url = urls.with_params(self._url(path), params or {})
        body = {"json": json, "data": urls.form_of(data) if isinstance(data, Mapping) else data}
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Retryable),
            stop=tenacity.stop_after_attempt(1 if _CHECKING.get() else self._retries + 1),
            wait=self._wait,
            reraise=True,
        )
        return retrying(self._try, method, url, dict(headers or {}), body, reads or idempotent)

    def paginate(self, path: str, params: Mapping[str, Any] | None = None, **paging: Unpack[Paging]) -> Iterator[Any]:
        """Yield every record of every page of the list at `path`. `paging` has the options of `Paging`."""
        fetch, position = self.pager(path, params, **paging), None
        while True:
            records, position = fetch(position)
            yield from records
            if position is None:
                return

    def pager(self, path: str, params: Mapping[str, Any] | None = None, **paging: Unpack[Paging]) -> Pager:
        """Make a `fetch` function for `ctx.process_pages`, which reads the list at `path` one page at a time.

        `paging` has the options of `Paging`. The page positions that the function returns hold no credential.
        """
        return Pager(self, path, params or {}, paging)

    def without_credentials(self, url: httpx.URL) -> str:
        """Return a URL without its login, or the query parameters that the connection adds, such as an API key."""
        pairs = [pair for pair in urls.pairs_of(url) if urls.name_of(pair) not in self._query]
        return str(urls.with_pairs(url, pairs).copy_with(userinfo=b""))

    def retry_after(self, response: httpx.Response) -> float | None:
        """Return the seconds to wait if a response is a rate limit, or else None. Override it for an API's signals."""
        return limits.wait_for(response)

    def is_passing(self, response: httpx.Response) -> bool:
        """Return whether a failed response is transient, so that the same request may yet succeed."""
        return response.status_code in _TRANSIENT_STATUSES

    def check(self) -> str:
        """Test the connection for `puppi doctor`. A base URL often has no page, so only a refused key is an error."""
        checking = _CHECKING.set(True)
        try:
            status = self.request("HEAD" if self._url_is_secret else "GET").status_code
        except Retryable as error:
            # A rate limit shows that the server is there. An outage does not.
            if (status := error.status) not in (403, 429):
                raise
        except HttpError as error:
            if (status := error.status) in (0, 401) or (status == 403 and not self._url_is_secret):
                raise
        finally:
            _CHECKING.reset(checking)
        return f"{self._base.host} answers with {status}"

    def close(self) -> None:
        """Close the client's connections."""
        self._http.close()
        if self._login_client:
            self._login_client.close()

    def _post_for_token(self, form: dict[str, Any], headers: dict[str, str]) -> httpx.Response:
        assert self._login_client
        # If an answer is lost, the same refresh token is all that any later attempt could send either.
        return self._login_client.post(data=form, headers=headers, idempotent=True)

    def _url(self, path: str) -> httpx.URL:
        import httpx

        try:
            if path.startswith(("http://", "https://")):
                return httpx.URL(path)
            base = self.without_credentials(self._base).partition("#")[0].removesuffix("?")
            return httpx.URL(f"{base.rstrip('/')}/{path.lstrip('/')}" if path else base)
        except httpx.InvalidURL as error:
            raise PuppiError(f"A request's URL is not valid: {error}. Correct its path.") from None

    def _withheld(self, url: httpx.URL) -> httpx.URL:
        """Blank the credentials in a link. Each keeps its place, so that the link can be sent as it came."""
        pairs = []
        for pair in urls.pairs_of(url):
            name = urls.name_of(pair)
            is_ours = name in self._query and (name == self._key_name or urls.value_of(pair) == self._query[name])
            pairs.append(f"{pair.partition('=')[0]}={_WITHHELD}" if is_ours else pair)
        return urls.with_pairs(url, pairs).copy_with(userinfo=b"")

    def _with_query(self, url: httpx.URL, trusted: bool) -> httpx.URL:
        """Add the connection's query parameters to a URL of its own origin, and drop their blanks from any other."""
        pairs, missing = [], dict(self._query) if trusted else {}
        for pair in urls.pairs_of(self._withheld(url) if trusted else url):
            name = urls.name_of(pair)
            missing.pop(name, None)
            if urls.value_of(pair) != _WITHHELD:
                pairs.append(pair)
            elif trusted and name in self._query:
                pairs.append(urlencode({name: self._query[name]}))
        return urls.with_params(urls.with_pairs(url, pairs), missing)

    def _wait(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, Retryable)
        wait = max(
            error.wait or 0, min(0.25 * 2**state.attempt_number, 30) * random.uniform(0.8, 1.2) * (not error.wait)
        )
        if state.attempt_number <= self._retries and not _CHECKING.get():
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
                response = self._send_logged_in(
                    method, url, headers if urls.origin(url) == urls.origin(first) else {}, body, name
                )
                if not response.has_redirect_location:
                    return self._check_status(response, name, repeatable)
                url = self._withheld(urls.resolve(url, response.headers["location"]))
                if response.status_code == 303:
                    method, body = "GET", {}
                elif method not in ("GET", "HEAD") and (
                    response.status_code < 307 or urls.origin(url) != urls.origin(first)
                ):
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
                raise Retryable(f"{fault}. Check that the server is up.") from None
            raise HttpError(f"{fault}. Check the connection's URL, headers and secrets.") from None
        raise HttpError(f"{name} was redirected over {_MAX_REDIRECTS} times. Correct the URL.")

    def _send_logged_in(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: dict[str, Any], name: str
    ) -> httpx.Response:
        is_own = any(header.lower() == "authorization" for header in headers)
        if not self._oauth_login or is_own or urls.origin(url) != urls.origin(self._base):
            return self._send(method, url, headers, body, name)
        token = self._oauth_login.header()
        response = self._send(method, url, {**headers, "Authorization": token}, body, name)
        if response.status_code != 401:
            return response
        # A token can be revoked, or expire early.
        return self._send(
            method, url, {**headers, "Authorization": self._oauth_login.header(refused=token)}, body, name
        )

    def _send(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: dict[str, Any], name: str
    ) -> httpx.Response:
        import httpx

        trusted = urls.origin(url) == urls.origin(self._base)
        url, headers = self._with_query(url, trusted), {**self._headers, **headers} if trusted else headers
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
        if response.is_success and not (repeatable and limits.is_throttled_query(response)):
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
            raise Retryable(fault, wait and max(wait, 0), response.status_code)
        remedy = "Check the connection's credentials." if response.status_code in (401, 403) else "Check the request."
        raise HttpError(f"{fault} {remedy}", response.status_code)


def _token_client(config: Mapping[str, Any]) -> Client:
    """Make a client for `token_url`, which has the connection's limits, and none of its headers or keys."""
    kept = {name: config[name] for name in ("timeout_seconds", "retries", "max_wait_seconds") if name in config}
    try:
        return Client({**kept, "base_url": config["token_url"]}, {})
    except PuppiError:
        raise PuppiError("`token_url` must be a whole URL, like https://example.com/oauth/token.") from None
