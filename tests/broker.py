"""A real Apache Kafka broker, run from its Maven artifacts."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

JAR_DIRECTORY = Path.home() / ".cache/sgdstream/kafka-4.4.0"
CLUSTER_ID = "c2dkc3RyZWFtLXRlc3RzIQ"


def find_missing_tool():
    """Return why no broker can be started on this machine, or None if one can."""
    if not shutil.which("java"):
        return "Kafka needs Java 17 or later"
    if not JAR_DIRECTORY.exists() and not shutil.which("mvn"):
        return "fetching Kafka needs Maven"
    return None


def start_java(*arguments, **options):
    """Start a class of Kafka's jars, which are downloaded on first use."""
    if not JAR_DIRECTORY.exists():
        partial_directory = JAR_DIRECTORY.with_name("kafka-partial_directory")
        pom = Path(__file__).with_name("pom.xml")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial_directory}"]
        subprocess.run(["mvn", "-B", "-q", "-f", pom, *goal], check=True)
        partial_directory.rename(JAR_DIRECTORY)
    command = [
        "java",
        "-Xmx1g",
        "-Dlog4j2.level=INFO",
        "-cp",
        f"{JAR_DIRECTORY}/*",
        *map(str, arguments),
    ]
    return subprocess.Popen(command, stderr=subprocess.STDOUT, **options)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Broker:
    def __init__(self, directory, extra_settings=None):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.address = f"127.0.0.1:{find_free_port()}"
        controller = f"127.0.0.1:{find_free_port()}"
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "log.dirs": self.directory / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 2000,
            "log.cleaner.backoff.ms": 200,
            "log.initial.task.delay.ms": 100,
        } | (extra_settings or {})
        self.process = None

    def start(self):
        properties = self.directory / "server.properties"
        log = self.directory / "broker.log"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        with open(log, "w") as output:
            if not self.process:
                format_arguments = (
                    "format",
                    "-t",
                    CLUSTER_ID,
                    "-c",
                    properties,
                    "--ignore-formatted",
                )
                start_java("kafka.tools.StorageTool", *format_arguments, stdout=output).wait()
            self.process = start_java("kafka.Kafka", properties, stdout=output)
        deadline = time.monotonic() + 90
        while "Kafka Server started" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
