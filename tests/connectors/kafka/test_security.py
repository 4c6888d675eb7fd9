"""TLS, client certificates, SASL and the documented ACLs, against a real broker."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from confluent_kafka import admin
from kafka import errors

from connectors.errors import UserError
from connectors.kafka.diagnosis import diagnose_connect_failure
from connectors.kafka.options import KafkaOptions
from pipeline import Subscriber
from tests import broker
from tests.support import ROOT, KafkaCluster, require_tool, run_cli

PASSWORD = "test-passphrase"
CLEANUP_POLICIES = {
    "samples": "delete",
    "weights": "compact",
    "weights.state": "compact",
    "weights.rejects": "delete",
}


@dataclass
class SecuredCluster:
    sasl_url: str  # Its first broker is unreachable.
    mutual_tls_url: str
    directory: Path  # Contains the certificates and keys.

    def make_environment(self, **variables):
        variables = {"CA_FILE": self.directory / "broker.crt"} | variables
        prefixed = {f"SGDSTREAM_KAFKA_{name}": str(value) for name, value in variables.items()}
        return os.environ | prefixed

    def make_sasl_environment(self, user, **overrides):
        mechanism = "SCRAM-SHA-512" if user == "trainer" else "PLAIN"
        variables = {"USERNAME": user, "PASSWORD": PASSWORD, "SASL_MECHANISM": mechanism}
        return self.make_environment(**variables | overrides)


def create_certificate(directory, name, key_options):
    """Write the self-signed NAME.crt and its key NAME.key."""
    command = f"openssl req -x509 -newkey rsa:2048 -keyout {name}.key -out {name}.crt "
    command += f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 {key_options}"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)


def read_documented_acls():
    """Yield the ACLs that the docs list for the source `samples` and the output `weights`."""
    rows = re.findall(
        r"^\| (\w+) \| (topic|group|transactional id) \| `([\w.]+)` \| ([\w, ]+) \|",
        (ROOT / "docs/deployment.md").read_text(),
        re.M,
    )
    for user, resource, name, operations in rows:
        resource_type = resource.upper().replace(" ", "_")
        for operation in operations.upper().replace("CONFIGS", "_CONFIGS").split(", "):
            yield admin.AclBinding(
                resource_type, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW"
            )


def build_security_settings(directory):
    create_certificate(directory, "broker", "-nodes")
    create_certificate(directory, "client", f"-passout pass:{PASSWORD}")
    keystore = directory / "keystore.pem"
    keystore.write_text(
        (directory / "broker.key").read_text() + (directory / "broker.crt").read_text()
    )
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("subscriber", "replay"))
    plain_login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    scram_login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "client.crt",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": plain_login,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram_login,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client",
        "group.min.session.timeout.ms": 6000,  # Kafka's default.
    }


def provision_cluster(kafka):
    for name, policy in CLEANUP_POLICIES.items():
        kafka.create_topic(name=name, cleanup_policy=policy)
    scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    credential = admin.UserScramCredentialUpsertion("trainer", scram, PASSWORD.encode())
    credential_futures = kafka.admin.alter_user_scram_credentials([credential])
    acl_futures = kafka.admin.create_acls(list(read_documented_acls()))
    for future in [*credential_futures.values(), *acl_futures.values()]:
        future.result()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_tool(not broker.find_missing_tool(), broker.find_missing_tool())
    directory = tmp_path_factory.mktemp("secured")
    sasl_address = f"127.0.0.1:{broker.find_free_port()}"
    mutual_tls_address = f"127.0.0.1:{broker.find_free_port()}"
    server = broker.Broker(directory)
    server.settings["listeners"] += f",LOGIN://{sasl_address},MUTUAL://{mutual_tls_address}"
    server.settings["listener.security.protocol.map"] += ",LOGIN:SASL_SSL,MUTUAL:SSL"
    server.settings |= build_security_settings(directory)
    with server:
        provision_cluster(KafkaCluster(server.address))
        sasl_url = f"kafka://127.0.0.1:{broker.find_free_port()},{sasl_address}"
        yield SecuredCluster(sasl_url, f"kafka://{mutual_tls_address}", directory)


def test_each_command_works_with_the_documented_acls(cluster, monkeypatch):
    def run_as_user(user, *arguments):
        return run_cli(*arguments, env=cluster.make_sasl_environment(user))

    samples = f"{cluster.sasl_url}/samples"
    weights = f"{cluster.sasl_url}/weights"
    run_as_user("replay", "replay", "river:Phishing", samples, "--resume")
    for _ in range(2):
        result = run_as_user("trainer", "run", samples, "-o", weights, "--until-end", "--json")
        assert json.loads(result.stdout)["samples"] == 1250
        assert "warning" not in result.stderr
    assert "1,250 samples" in run_as_user("subscriber", "subscribe", weights, "--latest").stdout
    scores = run_as_user("subscriber", "predict", weights, "river:Phishing").stdout.split()
    assert len(scores) == 1250
    assert "auto" in run_as_user("trainer", "compare", samples, "--models", "auto").stdout
    monkeypatch.setattr(os, "environ", cluster.make_sasl_environment("subscriber"))
    with Subscriber(weights) as subscriber:
        assert subscriber.update["samples"] == 1250


@pytest.mark.parametrize(
    ("user", "overrides", "expected_message"),
    [
        ("subscriber", {"PASSWORD": "wrong-secret"}, "user name or password"),
        ("trainer", {"PASSWORD": "wrong-secret"}, "user name or password"),
        ("subscriber", {"SASL_MECHANISM": "SCRAM-SHA-256"}, "kafka.sasl_mechanism"),
        ("subscriber", {"CA_FILE": ""}, "kafka.ca_file"),
        ("replay", {}, "denies access"),
    ],
)
def test_a_rejection_names_its_cause_and_no_secret(cluster, user, overrides, expected_message):
    environment = cluster.make_sasl_environment(user, **overrides)
    # kafka-python loses an authentication error that arrives together with the disconnection.
    status = (1, 2) if overrides.keys() & {"PASSWORD", "SASL_MECHANISM"} else 2
    weights = f"{cluster.sasl_url}/weights"
    stderr = run_cli("subscribe", weights, "--latest", env=environment, status=status).stderr
    assert expected_message in stderr
    assert "secret" not in stderr
    assert PASSWORD not in stderr


def test_one_mechanism_error_among_disconnections_is_a_user_error():
    causes = [errors.KafkaConnectionError("disconnected"), errors.UnsupportedSaslMechanismError()]
    error = diagnose_connect_failure(causes, "broker:9092", KafkaOptions(sasl_mechanism="PLAIN"))
    assert isinstance(error, UserError)
    assert "does not support SASL PLAIN" in str(error)


def test_a_lease_below_the_brokers_minimum_is_an_error(cluster):
    arguments = ["-o", f"{cluster.sasl_url}/weights", "--set=kafka.lease_seconds=2"]
    environment = cluster.make_sasl_environment("trainer")
    result = run_cli("run", "river:Phishing", *arguments, env=environment, status=2)
    assert "does not allow kafka.lease_seconds=2" in result.stderr


def test_both_clients_authenticate_with_a_client_certificate(cluster):
    topic = f"{cluster.mutual_tls_url}/certified"
    flags = [
        f"--set=kafka.cert_file={cluster.directory / 'client.crt'}",
        f"--set=kafka.key_file={cluster.directory / 'client.key'}",
    ]
    environment = cluster.make_environment(KEY_PASSWORD=PASSWORD)
    run_cli("replay", "river:Phishing", topic, *flags, env=environment)
    result = run_cli("run", topic, "--until-end", "--json", *flags, env=environment)
    assert json.loads(result.stdout)["samples"] == 1250

    environment = cluster.make_environment(KEY_PASSWORD="wrong-secret")
    result = run_cli("run", topic, "--until-end", *flags, env=environment, status=2)
    assert "cannot load" in result.stderr
    assert "secret" not in result.stderr


def test_a_missing_client_certificate_is_an_error(cluster):
    weights = f"{cluster.mutual_tls_url}/weights"
    environment = cluster.make_environment()
    # The disconnection may arrive before the broker's TLS alert, and then resembles an outage.
    result = run_cli("subscribe", weights, "--latest", env=environment, status=(1, 2))
    assert re.search("kafka.cert_file|cannot reach", result.stderr)
