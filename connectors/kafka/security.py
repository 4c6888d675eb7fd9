"""Translate the TLS and SASL settings into the configuration of each of the two Kafka clients."""

import logging
import os
import ssl

from connectors.errors import UserError
from connectors.kafka.options import KafkaOptions

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")


def build_kafka_python_config(options: KafkaOptions) -> dict[str, object]:
    """Validate `options`, and return the security arguments of kafka-python's clients."""
    _validate_options(options)
    config: dict[str, object] = {"security_protocol": options.protocol}
    if "SASL" in options.protocol:
        _disable_verbose_logging()
        config["sasl_mechanism"] = options.mechanism
        config["sasl_plain_username"] = options.username
        config["sasl_plain_password"] = options.password
    if "SSL" in options.protocol:
        config["ssl_context"] = _create_tls_context(options)
    return config


def build_confluent_config(options: KafkaOptions) -> dict[str, str]:
    """Validate `options`, and return the security properties of confluent-kafka's clients."""
    _validate_options(options)
    config = {
        "security.protocol": options.protocol,
        "ssl.ca.location": options.ca_file,
        "ssl.certificate.location": options.cert_file,
        "ssl.key.location": options.key_file,
        "ssl.key.password": options.key_password,
    }
    if "SASL" in options.protocol:
        config["sasl.mechanism"] = options.mechanism
        config["sasl.username"] = options.username
        config["sasl.password"] = options.password
    return {key: value for key, value in config.items() if value is not None}


def _validate_options(options: KafkaOptions) -> None:
    if options.protocol not in PROTOCOLS:  # The schema does not validate environment variables.
        raise UserError(
            f"kafka.security_protocol is {options.protocol}; use one of {', '.join(PROTOCOLS)}"
        )
    if "SASL" in options.protocol and not (options.username and options.password):
        raise UserError("SASL needs SGDSTREAM_KAFKA_USERNAME and SGDSTREAM_KAFKA_PASSWORD")


def _disable_verbose_logging() -> None:
    """Raise kafka-python's log level to WARNING, because its debug log contains the password."""
    library_log = logging.getLogger("kafka")
    library_log.setLevel(max(library_log.level, logging.WARNING))


def _create_tls_context(options: KafkaOptions) -> ssl.SSLContext:
    paths = {
        "kafka.ca_file": options.ca_file,
        "kafka.cert_file": options.cert_file,
        "kafka.key_file": options.key_file,
    }
    for setting, path in paths.items():
        if path and not os.path.isfile(path):
            raise UserError(f"no such certificate or key file: {path}; check {setting}")
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file, options.key_password or "")
    except OSError as error:
        raise UserError(
            f"cannot load kafka.ca_file, cert_file or key_file as PEM: {error}"
        ) from None
    return context
