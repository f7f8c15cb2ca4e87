"""Certificates, and why a handshake failed."""

import re
import ssl
from typing import Annotated, Self

import pydantic

from quietct_actors.network.addresses import NEAR_SETTINGS, Table

File = Annotated[pydantic.FilePath, NEAR_SETTINGS]

# By OpenSSL's numbers for faults in the other side's certificate (X509_V_ERR_*).
_CERTIFICATE_REMEDIES = {
    (9, 10): "renew it, or set this machine's clock",
    (2, 7, 18, 19, 20, 21): "give the certificate of the authority that signed it as the CA",
    (62, 64): "call it by a name or an address that its certificate lists",
}
# By OpenSSL's names for the other faults.
_REMEDIES = {
    "CERTIFICATE_REQUIRED": "it wants a certificate of ours: give one",
    "PEER_DID_NOT_RETURN": "it showed no certificate: give it one that the CA signed",
    "ALERT.*(UNKNOWN_CA|CERTIFICATE|DECRYPT)": "it does not trust our certificate",
    "WRONG_VERSION_NUMBER|RECORD_LAYER|HTTP_REQUEST": "it seems not to use TLS on this port",
    "EOF|reset|pipe": "it hung up, so it may want a certificate of ours, or not use TLS here",
    "PROTOCOL|VERSION_TOO_LOW": "both sides need TLS 1.2 or later",
    "NO_SHARED_CIPHER|HANDSHAKE_FAILURE": "it may want a certificate of ours, or older ciphers",
}


class Tls(Table, frozen=True):
    """`ca` vouches for the other side. `key` may be left out if `certificate` holds it."""

    certificate: File | None = None
    key: File | None = None
    ca: File | None = None

    def context(self, server: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=self.ca)
        # This flag, which Python sets, refuses a CA that lacks the key usage extension,
        # as one from a plain `openssl req -x509` does. Chains, dates and names are still checked.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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


def why_tls_failed(error: OSError) -> str:
    """OpenSSL's reason and a remedy, for either side of a connection. "It" is the other side."""
    if isinstance(error, ssl.SSLCertVerificationError):
        remedies = (r for codes, r in _CERTIFICATE_REMEDIES.items() if error.verify_code in codes)
        reason = f"its certificate is refused: {error.verify_message.rstrip('.')}"
        return f"TLS failed ({reason}): {next(remedies, 'have it issued again')}"
    name = getattr(error, "reason", None) or error.strerror or "no answer"
    remedies = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, name))
    remedy = next(remedies, "check that both sides use TLS, and trust each other's certificates")
    return f"TLS failed ({name.replace('_', ' ').lower()}): {remedy}"
