"""Convert kafka-python's errors into errors that name the setting to fix."""

import re
from collections.abc import Sequence

from kafka import errors

from connectors.errors import BrokerUnavailableError, UserError
from connectors.kafka.options import KafkaOptions

MAX_ERROR_LENGTH = 300
_MECHANISM_ERRORS = (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
# TLS and socket failures have no class of their own: each is the text of a KafkaConnectionError.
_CERTIFICATE_FAILURE = re.compile("certificate", re.IGNORECASE)
_DISCONNECTION = re.compile("disconnected|ECONNRESET|reset by")


def format_error(error: BaseException) -> str:
    """Return a short description of `error`. Only a TimeoutError has no text of its own."""
    return str(error)[:MAX_ERROR_LENGTH] or "timed out"


def raise_if_access_denied(error: BaseException) -> None:
    """Raise UserError if `error` reports a missing ACL, which no retry can fix."""
    # The transactional producer raises a plain KafkaError, with the cause only in its text.
    if isinstance(error, errors.AuthorizationError) or "AuthorizationFailed" in str(error):
        raise UserError(
            f"the cluster denies access ({format_error(error)}); docs/deployment.md lists the "
            "required ACLs"
        ) from None


def diagnose_connect_failure(
    causes: Sequence[BaseException], brokers: str, options: KafkaOptions
) -> UserError | BrokerUnavailableError:
    """Return the error to raise after all connection attempts failed with `causes`.

    Every cause is examined, because one broker may be down while another rejects the client.
    """
    if any(isinstance(cause, _MECHANISM_ERRORS) for cause in causes):
        return UserError(
            f"{brokers} does not support SASL {options.mechanism}; "
            "check kafka.sasl_mechanism and kafka.security_protocol"
        )
    if any(isinstance(cause, errors.SaslAuthenticationFailedError) for cause in causes):
        return UserError(
            f"{brokers} rejected the user name or password; check "
            "SGDSTREAM_KAFKA_USERNAME, SGDSTREAM_KAFKA_PASSWORD and kafka.sasl_mechanism"
        )
    for cause in causes:
        if _CERTIFICATE_FAILURE.search(repr(cause)):
            return UserError(
                f"TLS with {brokers} failed ({cause}); check kafka.ca_file and kafka.cert_file"
            )
    # The client discards an authentication error that arrives together with the disconnection.
    if "SASL" in options.protocol and any(_DISCONNECTION.search(repr(cause)) for cause in causes):
        return BrokerUnavailableError(
            f"{brokers} closed the connection during authentication; check the user name or "
            "password, kafka.sasl_mechanism and kafka.security_protocol"
        )
    return BrokerUnavailableError(
        f"cannot reach a Kafka broker at {brokers} ({format_error(causes[-1])}); check the "
        "address, that the broker is running, and kafka.security_protocol"
    )
