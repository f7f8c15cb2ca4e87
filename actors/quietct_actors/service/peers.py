"""The DICOM peers in the service's settings: titles, addresses and certificates."""

import ssl
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainValidator


class Table(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A table of the settings file."""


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
    title: str
    endpoint: Endpoint

    @classmethod
    def parse(cls, text: object) -> Self:
        title, _, place = str(text).rpartition("@")
        if not title or ":" not in place:
            raise ValueError("write it as AET@HOST:PORT, such as PACS@10.0.0.5:104")
        return cls(_title(title), Endpoint.parse(place))


def _title(text: str) -> str:
    text = text.strip(" ")
    if not (0 < len(text) <= 16 and text.isascii() and text.isprintable()) or "\\" in text:
        raise ValueError("a title has 1 to 16 plain ASCII characters, and no backslash")
    return text


def _network(text: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(text).strip())
    except ValueError:
        raise ValueError("give an IP address, or a network such as 10.1.2.0/24") from None


def _from_settings_folder(text: object, info: pydantic.ValidationInfo) -> object:
    """A relative path starts where the settings file lies. A URL stays as it is."""
    if text == "":
        raise ValueError("give a path")
    if not isinstance(text, str) or "://" in text or not info.context:
        return text
    return str(info.context["folder"] / Path(text).expanduser())


NEAR_SETTINGS = BeforeValidator(_from_settings_folder)
Title = Annotated[str, AfterValidator(_title)]
File = Annotated[pydantic.FilePath, NEAR_SETTINGS]


class Tls(Table, frozen=True):
    """`ca` vouches for the other side. `key` may be left out if `certificate` holds it."""

    certificate: File | None = None
    key: File | None = None
    ca: File | None = None

    def context(self, server: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=self.ca)
        if self.ca:
            context.verify_mode = ssl.CERT_REQUIRED
        if self.certificate:
            # With no password at all, OpenSSL would ask for one on a terminal that nobody sees.
            context.load_cert_chain(self.certificate, self.key, password="")
        return context

    @pydantic.model_validator(mode="after")
    def _loads(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("it has a key: give its certificate too")
        try:
            self.context(server=False)
        except OSError as error:
            raise ValueError(
                f"its files cannot be used ({error.strerror}): give PEM files that this user can "
                "read, and the certificate's own key, without a password"
            ) from None
        return self


class Sender(Table, frozen=True):
    aet: Title
    address: Annotated[IPv4Network | IPv6Network, PlainValidator(_network)]

    def is_at(self, host: str) -> bool:
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address) in self.address


class Destination(Table, frozen=True):
    address: Annotated[Peer, PlainValidator(Peer.parse)]
    tls: Tls | None = None
