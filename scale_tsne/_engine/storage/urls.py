"""The URL of a zarr store. It holds no credentials, so it may be shown and stored anywhere."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from scale_tsne._errors import InputError

_SCHEMES = ("s3", "https", "http")
_START = re.compile(r"([A-Za-z][A-Za-z0-9+:]+):[/\\]+")  # a Path has made one slash of the two
_MAY_HOLD_A_SECRET = re.compile(r"(\w\w:/+)\S*[@?#]\S*")

HOW_TO_SIGN_IN = {
    "s3": (
        "Put your keys in ~/.aws/credentials, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
        "For a public bucket, set FSSPEC_S3_ANON=true."
    ),
    "http": (
        "Put your login in ~/.netrc, and set "
        """FSSPEC_HTTP='{"client_kwargs": {"trust_env": true}}'. """
        "For a store in S3, pass its s3:// URL."
    ),
}


def _new_visit() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True)
class Url:
    """It has those members of a Path by which inputs are named and told apart."""

    scheme: str
    place: str
    """The bucket or the host, and the path in it."""
    visit: str = field(default_factory=_new_visit, compare=False, repr=False)
    """Each process asks only once in a visit what the store holds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        start = _START.match(text)
        if start is None or start[1].lower() not in _SCHEMES:
            raise InputError(
                f"{without_secrets(text)} is neither a path nor an s3:// or https:// URL. "
                "Download it, and pass its path."
            )
        url = cls(start[1].lower(), text[start.end() :].rstrip("/"))
        host = url.place.partition("/")[0]
        has_login = "@" in host or (":" in host and "@" in url.place)  # a key may hold a slash
        if has_login or "?" in url.place or "#" in url.place:
            raise InputError(
                f"A URL ({url.scheme}://...) holds a login, a ? or a #, and no secret may reach "
                f"the records. Pass it without them. {HOW_TO_SIGN_IN[url.protocol]}"
            )
        if not host or "*" in url.place:
            raise InputError(f"{url} does not name one store. Pass each store's whole URL.")
        return url

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"

    @property
    def protocol(self) -> str:
        return "s3" if self.scheme == "s3" else "http"

    def anew(self) -> "Url":
        """For another visit, which sees the store as it is then."""
        return Url(self.scheme, self.place)

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.scheme}:", *self.place.split("/"))

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def parents(self) -> list["Url"]:
        slashes = [match.start() for match in re.finditer("/", self.place)]
        return [Url(self.scheme, self.place[:at]) for at in reversed(slashes)]

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def exists(self) -> bool:
        """It is taken to. Opening it tells, and with the cause."""
        return True


def is_url(path: str | os.PathLike[str]) -> bool:
    """A folder may have a name such as "s3:", too."""
    text = os.fspath(path)
    if "://" in text:
        return True
    return bool(_START.match(text)) and not os.path.lexists(Path(text).parts[0])


def without_secrets(text: str) -> str:
    """For a message that repeats what was typed."""
    return _MAY_HOLD_A_SECRET.sub(r"\1...", text)
