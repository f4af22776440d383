"""Says why a request failed, without quoting a server or driver: their words may hold secrets."""

import enum
import errno
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from opdock import errors
from opdock.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)


class Outlook(enum.Enum):
    FINAL = enum.auto()
    TRANSIENT = enum.auto()
    #: Transient if the host has ever answered, and otherwise more likely a mistake.
    DOUBTFUL = enum.auto()


class Failure(NamedTuple):
    kind: type[errors.OpError]
    problem: str
    remedy: str = ""
    outlook: Outlook = Outlook.FINAL
    #: The seconds for which the server asks to be left alone.
    wait: float = 0

    def error(self, path: str) -> errors.OpError:
        return self.kind(self.problem, path=path, remedy=self.remedy)


class TransferCutError(Exception):
    """An answer began, and its body broke off."""


class StatusError(Exception):
    """An HTTP answer other than success. `code` is the service's own name for it."""

    def __init__(self, status: int, headers: Mapping[str, str], code: str = "") -> None:
        self.status, self.headers, self.code = status, headers, code


_BY_STATUS: dict[int, type[errors.OpError]] = {
    400: InvalidArgumentError,
    **dict.fromkeys((401, 407), UnauthenticatedError),
    403: PermissionDeniedError,
    **dict.fromkeys((404, 410), NotFoundError),
    **dict.fromkeys(range(500, 600), UnavailableError),
    **dict.fromkeys((405, 501), errors.UnimplementedError),
    **dict.fromkeys((202, 408, 429), UnavailableError),
    409: errors.AbortedError,
    412: errors.AlreadyExistsError,  # Callers that set another condition than a free name know.
    416: errors.OutOfRangeError,
}
_REQUESTER_PAYS = "set requester_pays in fsspec's configuration"
#: Callers take PermissionDeniedError on a guessed name for "unknown", so a fault that would
#: spoil every request must be of another kind. None leaves the kind to the status.
_CODES: dict[str, tuple[type[errors.OpError] | None, str]] = {
    "ExpiredToken TokenRefreshRequired InvalidToken authError": (
        UnauthenticatedError,
        "The credentials have expired or are not valid. Renew them.",
    ),
    "InvalidAccessKeyId": (UnauthenticatedError, "The access key is unknown there. Check its id."),
    "SignatureDoesNotMatch": (UnauthenticatedError, "Check the secret key, or sign the URL anew."),
    "RequestTimeTooSkewed": (UnauthenticatedError, "This machine's clock is wrong. Set it."),
    "InvalidObjectState": (
        FailedPreconditionError,
        "The object is archived, as in Glacier. Restore it first.",
    ),
    "AccessDenied": (
        None,
        "Without the right to list, a missing object is refused too. If the bucket is "
        f"requester-pays, {_REQUESTER_PAYS}.",
    ),
    "UserProjectMissing": (
        UnauthenticatedError,
        f"The bucket is requester-pays: {_REQUESTER_PAYS} to the project to bill.",
    ),
    "NoSuchBucket": (None, "Check the bucket's name."),
    "PermanentRedirect AuthorizationHeaderMalformed": (None, "Set the bucket's own region."),
    "GatedRepo": (None, "Accept the repository's terms on its page, and set HF_TOKEN."),
    "RepoNotFound": (None, "The repository is missing or private. Check its name and HF_TOKEN."),
    "RequestTimeout OperationAborted ConditionalRequestConflict XAmzContentSHA256Mismatch "
    "SlowDown rateLimitExceeded userRateLimitExceeded": (UnavailableError, ""),
}
_BY_CODE = {code: meaning for codes, meaning in _CODES.items() for code in codes.split()}

_DISCONNECTED = Failure(UnavailableError, "the connection failed.", outlook=Outlook.TRANSIENT)
_CUT = Failure(UnavailableError, "the transfer was cut short.", outlook=Outlook.TRANSIENT)
_LATE = Failure(UnavailableError, "the server did not answer in time.", outlook=Outlook.TRANSIENT)
_NO_CREDENTIALS = Failure(
    UnauthenticatedError,
    "no credentials were found.",
    'Set AWS_PROFILE or the keys. For a public bucket: fsspec.config.conf["s3"] = {"anon": True}.',
)
_STALE_CREDENTIALS = Failure(
    UnauthenticatedError, "the credentials could not be loaded or renewed.", "Log in again."
)
#: By name, because the libraries that define them need not be installed. Listings take NotFound
#: and FailedPrecondition for "no such folder", so no trouble with the network may be either.
_BY_NAME = {
    "FileNotFoundError": Failure(NotFoundError, "no such file or folder."),
    "FileExistsError": Failure(errors.AlreadyExistsError, "it already exists."),
    "PermissionError": Failure(PermissionDeniedError, "access is denied."),
    "IsADirectoryError": Failure(FailedPreconditionError, "it is a folder."),
    "NotADirectoryError": Failure(FailedPreconditionError, "a part of it is not a folder."),
    "NotImplementedError": Failure(errors.UnimplementedError, "its driver cannot do this."),
    "InvalidURL": Failure(InvalidArgumentError, "it is not a valid URL."),
    "ParamValidationError": Failure(InvalidArgumentError, "it is not a valid bucket and key."),
    **dict.fromkeys(("NoCredentialsError", "PartialCredentialsError"), _NO_CREDENTIALS),
    **dict.fromkeys(
        ("SSOError", "TokenRetrievalError", "ProfileNotFound", "NonRetryableError"),
        _STALE_CREDENTIALS,
    ),
    **dict.fromkeys(("TimeoutError", "TimeoutException"), _LATE),
    **dict.fromkeys(
        ("ConnectionError", "ClientConnectionError", "HTTPClientError", "TransportError"),
        _DISCONNECTED,
    ),
    **dict.fromkeys(("ServiceRequestError", "ServiceResponseError", "EOFError"), _DISCONNECTED),
    **dict.fromkeys(
        ("ClientPayloadError", "IncompleteReadError", "ResponseParserError", "TransferCutError"),
        _CUT,
    ),
}


def explain(error: Exception) -> Failure:
    for cause in _causes(error):
        if failure := _of_the_network(cause):
            return failure
    if answer := _answer_in(error):
        return _of_an_answer(answer)
    for base in type(error).__mro__:
        if failure := _BY_NAME.get(base.__name__):
            return failure
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        known = errors.from_os_error(OSError(error.errno, os.strerror(error.errno)), "")
        outlook = Outlook.TRANSIENT if isinstance(known, UnavailableError) else Outlook.FINAL
        return Failure(type(known), f"{known.problem}.", outlook=outlook)
    return Failure(
        errors.UnknownError,
        f"its driver raised {type(error).__name__}. The message is withheld, as it may hold "
        "credentials.",
        "Open the path with fsspec to see it.",
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain may be a ring.
        if error is not None:
            yield error
            error = error.__cause__ or getattr(error, "kwargs", {}).get("error")  # As botocore's.


def _of_the_network(error: BaseException) -> Failure | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure(
            UnavailableError,
            "the server's certificate was refused.",
            "To trust a private authority, set SSL_CERT_FILE, or AWS_CA_BUNDLE for S3.",
        )
    if isinstance(error, ssl.SSLError) and getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
        problem = "the server does not speak TLS."
        return Failure(UnavailableError, problem, "Check the scheme and port.", Outlook.DOUBTFUL)
    if isinstance(error, socket.gaierror) and error.errno == socket.EAI_NONAME:
        problem = "the name of the server, or of its proxy, is unknown."
        return Failure(UnavailableError, problem, "Check the name.", Outlook.DOUBTFUL)
    if type(error).__name__ == "RefreshError":  # Google's.
        return _DISCONNECTED if getattr(error, "retryable", False) else _STALE_CREDENTIALS
    return None


def _answer_in(error: Exception) -> StatusError | None:
    """From where we, botocore, httpx, requests, Azure and aiohttp keep it."""
    for cause in _causes(error):
        if isinstance(cause, StatusError):
            return cause
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            metadata = response.get("ResponseMetadata", {})
            status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
            code = response.get("Error", {}).get("Code")
        else:
            status = getattr(response, "status_code", None) or getattr(cause, "status", None)
            headers, code = getattr(response or cause, "headers", None), ""
        if isinstance(status, int) and 300 <= status < 600:
            return StatusError(status, headers or {}, code or "")
    return None


def _of_an_answer(answer: StatusError) -> Failure:
    code = answer.code or answer.headers.get("x-error-code", "")
    kind, remedy = _BY_CODE.get(code, (None, ""))
    kind = kind or _BY_STATUS.get(answer.status, errors.UnknownError)
    named = f" ({code})" if re.fullmatch(r"[A-Za-z][A-Za-z.]{0,47}", code) else ""
    problem = f"the server answered with status {answer.status}{named}."
    if kind is not UnavailableError:
        return Failure(kind, problem, remedy)
    return Failure(kind, problem, remedy, Outlook.TRANSIENT, _wait_in(answer.headers))


def _wait_in(headers: Mapping[str, str]) -> float:
    """Retry-After is seconds or a date. The Hub says when its window ends, once none are left."""
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        return float(after)
    if spent := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", "")):
        return float(spent[1])
    try:
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    except ValueError:
        return 0
