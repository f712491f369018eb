"""Turning a storage client's error, which is long and may hold keys, into a short and safe one."""

import re
from collections.abc import Iterable

from steadytune.errors import UnavailableError


class RefusedError(UnavailableError):
    """The store answered, and will answer the same until someone changes something."""


class CredentialsError(RefusedError):
    """Other credentials might be accepted."""


# Clients give most causes only in an error's text, and each client has its own spelling.
_CODE = re.compile(r"<Code>(\w+)</Code>|AWS Error (\w+)|\(code: (\w+)\)|error occurred \((\w+)\)")
_STATUS = re.compile(r"(?:status code:?|HTTP status) (\d{3})")
_NO_BUCKET = {"nosuchbucket", "containernotfound"}
_WRONG_KEYS = {
    "authenticationfailed",
    "expiredtoken",
    "invalidaccesskeyid",
    "invalidauthenticationinfo",
    "invalidtoken",
    "invalidtokenid",
    "signaturedoesnotmatch",
    "tokenrefreshrequired",
}
_SILENCE = re.compile(
    r"error sending request|timed ?out|connection (refused|reset|closed)|body error|"
    r"error decoding response|NETWORK_CONNECTION",
    re.IGNORECASE,
)
_DIRECTORY = re.compile(
    r"DirectoryIsNotEmpty|OperationNotSupportedOnDirectory|"
    r"not permitted on a non-empty directory|not supported on a directory"
)


def _code(error: BaseException) -> str:
    """The service's own name for the error, such as "NoSuchBucket", if it gave one."""
    found = _CODE.search(str(error))
    return next(filter(None, found.groups())) if found else ""


def is_missing_key(error: BaseException) -> bool:
    """Clients raise the same class for a missing bucket, and only the text tells them apart."""
    code = _code(error).replace("_", "").lower()
    return isinstance(error, FileNotFoundError) and code not in _NO_BUCKET


def is_directory(error: BaseException) -> bool:
    """Whether ADLS Gen2 refused a request because its key is a folder."""
    return bool(_DIRECTORY.search(str(error)))


def explain(
    error: BaseException, action: str, where: str, secrets: Iterable[str] = ()
) -> UnavailableError:
    """Our error for a client's: what failed, why, and what to do. `action` is a verb like "read".

    It is a `RefusedError` if to try again would not help.
    """
    text = str(error)
    code = _code(error)
    kind = code.replace("_", "").lower()
    name = type(error).__name__
    found = _STATUS.search(text)
    status = int(found[1]) if found else 0
    note = f" ({code or status})" if code or status else ""
    start = f"Cannot {action} {where}:"
    if kind in _NO_BUCKET or (status == 404 and action == "list"):
        return RefusedError(f"{start} the bucket does not exist. Create it, or correct its name.")
    if kind in _WRONG_KEYS or status == 401 or name == "UnauthenticatedError":
        return CredentialsError(
            f"{start} the keys are wrong or have expired{note}. Check the credentials in "
            "storage_options, the environment or your profile."
        )
    if kind == "requesttimetooskewed":
        return RefusedError(f"{start} this machine's clock is too far off. Set it.")
    if status == 403 or kind == "accessdenied" or name.startswith("Permission"):
        return CredentialsError(
            f"{start} access denied{note}. Use credentials that may list, read, write and "
            "delete below this path."
        )
    if status == 301 or kind == "authorizationheadermalformed" or "redirect without" in text:
        return RefusedError(
            f"{start} the bucket is in another region. Name it, as in "
            'storage_options={"region": "eu-west-1"}.'
        )
    if status == 501:
        return RefusedError(
            f"{start} the server does not support the request{note}. It needs conditional "
            "writes: upgrade it, or pass it as storage_filesystem, with weaker fencing."
        )
    if status >= 500 or status == 429:
        return UnavailableError(f"{start} server error{note}. Try again, or check the service.")
    is_silence = isinstance(error, TimeoutError | ConnectionError) or _SILENCE.search(text)
    if is_silence and not status:
        if "certificate" in text.lower():
            return RefusedError(
                f"{start} the server's certificate is not trusted. Name a CA file, as in "
                'storage_options={"verify": "ca.pem"}.'
            )
        return UnavailableError(f"{start} no answer. Check the network and the endpoint.")
    detail = f"the request was refused{note}" if note else f"{name}: {scrub(text, secrets)}"
    return UnavailableError(f"{start} {detail}. Check the path and the store's settings.")


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """The first line, without the secrets, or the parts of a URL where one could be."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    line = text.strip().partition("\n")[0]
    line = re.sub(r"\?\w+=\S*|(?<=://)[^\s/]*@", "", line)  # a URL's query, and its "user:key@"
    return line[:200].rstrip(".")
