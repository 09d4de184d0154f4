"""The files of a TLS connection, to Kafka or to Redis, and what can be wrong with them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None  # None trusts the system's authorities
    cert_file: Path | None = None
    key_file: Path | None = None  # None if the certificate's file holds the key too
    key_password: str | None = field(default=None, repr=False)
    check_hostname: bool = True

    def load(self, server: str) -> "ssl.SSLContext":
        """Read the files. `server` is for messages: the libraries' own name no file."""
        import ssl  # here, as every command loads the settings

        if self.key_file and not self.cert_file:
            raise ConfigError(f"The TLS key for {server} needs its client certificate too.")
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"Cannot use {self.ca_file} as the CA for {server}: "
                f"{_reason(error, 'it should hold certificates in PEM form')}."
            ) from None
        context.check_hostname = self.check_hostname
        try:
            if self.cert_file:
                # Given no password at all, OpenSSL would wait for one on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
        except (OSError, ValueError) as error:
            advice = "they should be a pair in PEM form, and an encrypted key needs its password"
            raise ConfigError(
                f"Cannot use the client certificate {self.cert_file} and the key in "
                f"{self.key_file or 'it'} for {server}: {_reason(error, advice)}."
            ) from None
        return context


def _reason(error: Exception, if_unparsed: str) -> str:
    import ssl

    is_unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
    return str(error).partition("] ")[2] if is_unreadable else if_unparsed


def tls_refusal(message: str) -> str | None:
    """What an error from OpenSSL means, if trying again cannot help.

    It goes by the text, as that is all that the clients keep of the error.
    """
    message = message.lower().replace("_", " ")
    if "hostname mismatch" in message or "ip address mismatch" in message:
        return "its certificate is for another host name"
    if "certificate has expired" in message:
        return "its certificate has expired"
    if "certificate verify failed" in message:
        return "its certificate is not trusted"
    if any(f"alert {kind}" in message for kind in ("certificate", "bad certificate", "unknown ca")):
        return "it wants a client certificate that it trusts"
    if "wrong version number" in message:
        return "this port does not speak TLS"
    return None
