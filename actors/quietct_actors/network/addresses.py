"""Where other DICOM systems are, as users write it on a command line or in a settings file."""

from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator


class Table(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A table of a settings file."""


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        with suppress(ValueError):
            text = str(text).strip()
            parts = urlsplit(f"//127.0.0.1:{text}" if text.isdigit() else f"//{text}")
            if parts.hostname and parts.port and not (parts.path or parts.username):
                return cls(parts.hostname.encode("idna").decode(), parts.port)
        raise ValueError("write it as PORT or HOST:PORT, with a port from 1 to 65535")

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Peer(NamedTuple):
    """An application entity that is reached by DICOM's own protocol."""

    ae_title: str
    endpoint: Endpoint

    @classmethod
    def parse(cls, text: object) -> Self:
        ae_title, _, place = str(text).rpartition("@")
        if not ae_title or ":" not in place:
            raise ValueError("write it as AET@HOST:PORT, such as PACS@10.0.0.5:104")
        return cls(parse_ae_title(ae_title), Endpoint.parse(place))

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.endpoint}"


class Url(NamedTuple):
    """A DICOMweb service. `base` is what stands before `/studies`."""

    base: str
    endpoint: Endpoint

    @classmethod
    def parse(cls, text: object) -> Self:
        parts = urlsplit(str(text).strip())
        if parts.username is not None or parts.query:
            raise ValueError("leave passwords, tokens and anything from '?' on out of the URL")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("write it as https://HOST/PATH, such as https://pacs/dicom-web")
        path = parts.path.rstrip("/").removesuffix("/studies")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return cls(f"{parts.scheme}://{parts.netloc}{path}", Endpoint(parts.hostname, port))

    @property
    def is_encrypted(self) -> bool:
        return self.base.startswith("https:")

    def __str__(self) -> str:
        return self.base


def parse_address(text: object) -> Peer | Url:
    return Url.parse(text) if "://" in str(text) else Peer.parse(text)


def parse_ae_title(text: str) -> str:
    text = text.strip(" ")
    if not (0 < len(text) <= 16 and text.isascii() and text.isprintable()) or "\\" in text:
        raise ValueError("a title has 1 to 16 plain ASCII characters, and no backslash")
    return text


def _from_settings_folder(text: object, info: pydantic.ValidationInfo) -> object:
    """A relative path starts where the settings file lies. A URL stays as it is."""
    if text == "":
        raise ValueError("give a path")
    if not isinstance(text, str) or "://" in text or not info.context:
        return text
    return str(info.context["folder"] / Path(text).expanduser())


NEAR_SETTINGS = BeforeValidator(_from_settings_folder)
AeTitle = Annotated[str, AfterValidator(parse_ae_title)]
