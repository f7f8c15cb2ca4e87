"""A session with a DICOMweb service, whose faults are those of any other peer."""

import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from requests.adapters import HTTPAdapter

from quietct.errors import InputError
from quietct_actors.network.addresses import Url
from quietct_actors.network.association import ANSWER_S, CONNECT_S, check_status
from quietct_actors.network.faults import PeerError, RefusalError, UnreachableError
from quietct_actors.network.tls import Tls, why_tls_failed

TOKEN_VARIABLE = "QUIETCT_DICOMWEB_TOKEN"
_PASSING = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600)}
_BARRED = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}


class DicomWeb:
    """Use `client` inside `with translated_faults()`. Nothing here tries again by itself.

    The bearer token is read from the environment variable named `token_env`.
    """

    def __init__(
        self,
        url: Url,
        tls: Tls | None = None,
        token_env: str = TOKEN_VARIABLE,
        patience_s: float = ANSWER_S,
    ) -> None:
        if tls and not url.is_encrypted:
            raise InputError(f"{url} would not use TLS: begin it with https://")
        self._url, self._token_env = url, token_env
        self.session = requests.Session()
        self.session.mount(f"{url.base.partition(':')[0]}://", _Adapter(tls or Tls()))
        if token := os.environ.get(token_env, "").strip().removeprefix("Bearer "):
            if not (url.is_encrypted or url.endpoint.is_loopback):
                raise InputError(f"{token_env} would go to {url} in the clear: use https://")
            if not (token.isascii() and token.isprintable()):
                raise InputError(f"{token_env} is no token: give one line of plain ASCII")
            self.session.auth = _Bearer(token)
        self.client = DICOMwebClient(
            url.base, self.session, permissive_uid=True, timeout=(CONNECT_S, patience_s)
        )
        self.client.set_http_retry_params(retry=False)

    def echo(self) -> None:
        """DICOMweb has no echo, so this searches for a study that cannot exist."""
        with self.translated_faults():
            self.client.search_for_studies(limit=1, search_filters={"StudyInstanceUID": "2.25.0"})

    def store(self, images: Sequence[Dataset]) -> list[int]:
        """Send by STOW-RS, in one request. Returns any warnings, once every image is taken."""
        with self.translated_faults():
            answer = self.client.store_instances(images)
        failures = answer.get("FailedSOPSequence", [])
        for failure in failures:
            status = Dataset()
            status.Status = failure.get("FailureReason") or 0x0110
            check_status(status)
        # A login page, too, answers 200.
        taken = len(answer.get("ReferencedSOPSequence", [])) + len(failures)
        if taken < len(images):
            raise RefusalError(f"it confirmed {taken} of {len(images)} images: check the URL")
        stored = answer.get("ReferencedSOPSequence", [])
        return [one.WarningReason for one in stored if one.get("WarningReason")]

    def close(self) -> None:
        self.session.close()

    @contextmanager
    def translated_faults(self) -> Iterator[None]:
        """The libraries' own messages are left out: they quote URLs, which can name a patient."""
        try:
            yield
        except requests.HTTPError as error:
            raise self._explain(error.response) from None
        except requests.ConnectionError as error:
            raise self._why_no_answer(_first_cause(error)) from None
        except ValueError, LookupError, AttributeError:
            raise RefusalError("its answer is not DICOMweb: check the URL") from None
        except OSError:
            raise PeerError("it broke off, or did not answer") from None

    def _why_no_answer(self, cause: BaseException) -> PeerError:
        if isinstance(cause, ssl.SSLError):
            return UnreachableError(why_tls_failed(cause))
        if isinstance(cause, ConnectionResetError | BrokenPipeError):
            doubt = "want a certificate of ours" if self._url.is_encrypted else "need https://"
            return UnreachableError(f"it closed the connection: it may be busy, or {doubt}")
        reason = getattr(cause, "strerror", None) or "no answer"
        return UnreachableError(f"no connection to {self._url.endpoint} ({reason})")

    def _explain(self, response: Any) -> PeerError:
        status = response.status_code
        answer = f"it answered HTTP {status} ({response.reason})"
        if status in _BARRED:
            return RefusalError(f"{answer}: put a valid token in {self._token_env}")
        if status == HTTPStatus.NOT_FOUND:
            return RefusalError(f"{answer}: check the URL, which often ends in /dicom-web")
        return (PeerError if status in _PASSING else RefusalError)(answer)


class _Bearer(requests.auth.AuthBase):
    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _Adapter(HTTPAdapter):
    """Trusts exactly what `tls` trusts, where requests would add its own list of authorities."""

    def __init__(self, tls: Tls) -> None:
        self._context = tls.context(server=False)
        super().__init__()

    def build_connection_pool_key_attributes(self, *args: Any, **keywords: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **keywords)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *args: Any, **keywords: Any) -> None:
        pass

    def request_url(self, *args: Any, **keywords: Any) -> str:
        # A wildcard needs no escape, and some services do not undo one.
        return str(super().request_url(*args, **keywords)).replace("%2A", "*")

    def add_headers(self, request: requests.PreparedRequest, **_: Any) -> None:
        # dicomweb-client sets this without the port, which misleads proxies and redirects.
        request.headers.pop("Host", None)


def _first_cause(error: BaseException) -> BaseException:
    """The socket's own error, which requests and urllib3 wrap in several of theirs."""
    inner = (one for one in (error.__cause__, *error.args) if isinstance(one, BaseException))
    cause = next(inner, None)
    return error if cause is None or isinstance(error, ssl.SSLError) else _first_cause(cause)
