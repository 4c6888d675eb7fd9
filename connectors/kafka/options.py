"""The `kafka.*` settings."""

import os
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

SecurityProtocol = Literal["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
SaslMechanism = Literal["plain", "scram-sha-256", "scram-sha-512"]


def _make_environment_field(name: str) -> Any:
    """Return a field whose default is the variable SGDSTREAM_KAFKA_`name`."""
    return field(default_factory=lambda: os.environ.get(f"SGDSTREAM_KAFKA_{name}") or None)


class KafkaOptions(Struct, kw_only=True):
    security_protocol: SecurityProtocol | None = _make_environment_field("SECURITY_PROTOCOL")
    sasl_mechanism: SaslMechanism | None = _make_environment_field("SASL_MECHANISM")
    username: str | None = _make_environment_field("USERNAME")
    password: str | None = _make_environment_field("PASSWORD")
    ca_file: str | None = _make_environment_field("CA_FILE")
    cert_file: str | None = _make_environment_field("CERT_FILE")
    key_file: str | None = _make_environment_field("KEY_FILE")
    key_password: str | None = _make_environment_field("KEY_PASSWORD")
    state_topic: str | None = None
    rejects_topic: str | None = None
    group: str | None = None
    lease_group: str | None = None
    transactional_id: str | None = None
    lease_seconds: Annotated[float, Meta(ge=1, le=300)] = 10.0

    def __repr__(self) -> str:
        return "KafkaOptions(...)"  # The fields include secrets.

    def get_explicit_values(self) -> dict[str, object]:
        """Return the settings that differ from the defaults and from the environment."""
        defaults = structs.asdict(KafkaOptions())
        return {key: value for key, value in structs.asdict(self).items() if value != defaults[key]}

    @property
    def protocol(self) -> str:
        """The effective security protocol, in upper case. By default a password requires TLS."""
        if self.security_protocol:
            return self.security_protocol.upper()
        if self.username:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    @property
    def mechanism(self) -> str:
        """The effective SASL mechanism, in upper case."""
        return (self.sasl_mechanism or "plain").upper()
