"""An authority of our own, and the PEM files that servers and clients need of it."""

import trustme
from cryptography.hazmat.primitives import serialization

KEY_PASSWORD = "key-hunter2"


class Certificates:
    """The server's is for 127.0.0.1 only, so `localhost` is the same server by a wrong name."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        authority = trustme.CA()
        server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")

        def write(name, content):
            (folder / name).write_bytes(content)
            return str(folder / name)

        self.ca = write("ca.pem", authority.cert_pem.bytes())
        self.other_ca = write("other-ca.pem", trustme.CA().cert_pem.bytes())
        self.server = write("server.pem", _key(server) + server.cert_chain_pems[0].bytes())
        self.client = write("client.pem", client.cert_chain_pems[0].bytes())
        self.client_key = write("client.key", _key(client))
        self.locked_key = write("locked.key", _key(client, KEY_PASSWORD))
        self.redis_options = {
            "ssl_ca_certs": self.ca,
            "ssl_certfile": self.client,
            "ssl_keyfile": self.client_key,
        }


def _key(certificate, password=None):
    """As PKCS #8, the one form that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = (
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption()
    )
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
