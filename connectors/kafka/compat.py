"""All code that depends on kafka-python's private API, and a self-test of it.

Each patch states its measured gain. The measurements used kafka-python 3.0.13 and JSON messages
of 460 bytes.
"""

import contextlib
import functools
import logging
import ssl
from collections.abc import Iterator
from typing import NamedTuple

import kafka
from crc32c import crc32c
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord, Fetcher
from kafka.errors import KafkaConnectionError, KafkaTimeoutError
from kafka.net.transport import KafkaTCPTransport
from kafka.protocol.frame import KafkaBytes
from kafka.protocol.parser import KafkaProtocol
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from connectors.errors import OperationalError

# No option reaches this backoff, and each new client would wait 100 ms for its topic's metadata.
# Gain: a run from one topic to another takes 0.5 s less.
METADATA_BACKOFF_MS = 25
MAX_RUN_BYTES = 3 << 20
RECEIVE_BYTES = 1 << 16  # Exceeds a TLS record, whose unread remainder would not wake the selector.
# A batch descriptor is these six integers. A batch is its header, followed by its records.
DESCRIPTOR_LENGTH = 6
HEADER_SIZE, RECORDS_SIZE, BASE_OFFSET, RECORD_COUNT, TIMESTAMP, HAS_TIME_DELTAS = range(6)
_HEADER = DefaultRecordBatch.HEADER_STRUCT
_NON_PLAIN_ATTRIBUTES = (
    DefaultRecordBatch.CODEC_MASK
    | DefaultRecordBatch.TRANSACTIONAL_MASK
    | DefaultRecordBatch.CONTROL_MASK
)


class BatchRun(NamedTuple):
    """Consecutive record batches of one partition."""

    data: bytes | memoryview  # Decompressed.
    descriptors: list[int]  # The batches' descriptors, concatenated.


def patch_consumer(consumer: KafkaConsumer, raw_batches: bool) -> None:
    """Apply all patches. With `raw_batches`, each polled record's value is a `BatchRun`."""
    with _report_incompatibility():
        records_class = RawPartitionRecords if raw_batches else PatchedPartitionRecords
        consumer._fetcher.PartitionRecords = records_class
        _receive_in_place(consumer)
        _free_late_responses(consumer)
        consumer._cluster.config["retry_backoff_ms"] = METADATA_BACKOFF_MS


def patch_producer(producer: KafkaProducer) -> None:
    with _report_incompatibility():
        producer._metadata.config["retry_backoff_ms"] = METADATA_BACKOFF_MS


@functools.cache
def run_self_test() -> None:
    """Raise OperationalError unless the installed library's internals match the patches."""
    with _report_incompatibility():
        for codec in (DefaultRecordBatch.CODEC_NONE, DefaultRecordBatch.CODEC_GZIP):
            value = b"0" * 100  # The builder skips compression that saves nothing.
            builder = MemoryRecordsBuilder(magic=2, compression_type=codec, batch_size=1000)
            builder.append(timestamp=7, key=None, value=value)
            builder.close()
            batches = MemoryRecords(bytes(builder.buffer()))
            (record,) = RawPartitionRecords(0, TopicPartition("self-test", 0), batches).take()
            run = record.value
            if run.descriptors[BASE_OFFSET:] != [0, 1, 7, True] or value not in bytes(run.data):
                raise ValueError(f"wrong batch descriptor {run.descriptors}")
        transport = KafkaTCPTransport(None, None)
        for owner, attribute in (
            (Fetcher.PartitionRecords, "_contains_abort_marker"),
            (KafkaProtocol(), "_rbuffer"),
            (transport, "_protocol"),
            (transport, "_sock"),
            (transport, "_sock_recv"),
        ):
            getattr(owner, attribute)


@contextlib.contextmanager
def _report_incompatibility() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OperationalError(
            f"kafka-python {kafka.__version__} is incompatible with sgdstream ({error!r}); "
            "install kafka-python==3.0.13"
        ) from error


class _ConnectErrorHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.causes: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection"):
            self.causes.extend(arg for arg in record.args or () if isinstance(arg, BaseException))


@contextlib.contextmanager
def capture_connect_errors() -> Iterator[list[BaseException]]:
    """Collect the causes of failed connection attempts, which the library only logs.

    Without them a wrong password, an untrusted certificate and an outage raise the same error.
    """
    handler = _ConnectErrorHandler()
    library_log = logging.getLogger("kafka.net.manager")
    with contextlib.ExitStack() as cleanup:
        if not library_log.isEnabledFor(logging.WARNING):
            cleanup.callback(library_log.setLevel, library_log.level)
            library_log.setLevel(logging.WARNING)
        library_log.addHandler(handler)
        cleanup.callback(library_log.removeHandler, handler)
        yield handler.causes


class PatchedPartitionRecords(Fetcher.PartitionRecords):
    """Accept a control batch that compaction has emptied, on which the library raises."""

    def _contains_abort_marker(self, batch: DefaultRecordBatch) -> bool:
        marker = next(iter(batch), None) if batch.is_control_batch else None
        return bool(marker and marker.abort)


class RawPartitionRecords(PatchedPartitionRecords):
    """Present each run of batches as one record, since no public call returns raw batches.

    The library still handles codecs, corrupt batches, aborted transactions and positions.
    Gain: fetching costs 490 ns of CPU time a message, against 12,900 ns without the patch.
    """

    def _unpack_records(
        self, partition: TopicPartition, records: MemoryRecords, *_deserializers: object
    ) -> Iterator[ConsumerRecord]:
        return super()._unpack_records(partition, _BatchRunReader(records), None, None)


class _BatchRunReader:
    """Replaces `MemoryRecords`, of which the fetcher calls only `next_batch`."""

    def __init__(self, records: MemoryRecords) -> None:
        self.records = records

    def next_batch(self) -> "_RunRecord | DefaultRecordBatch | None":
        if self.records.has_next() and (run := self._read_plain_run()):
            return run
        batch = self.records.next_batch()
        if batch is None or (batch.magic == 2 and batch.is_control_batch):
            return batch
        if batch.magic != 2:
            raise OperationalError("the topic holds messages in the format of Kafka 0.10 or older")
        return _RunRecord(batch)

    def _read_plain_run(self) -> "_RunRecord | None":
        """Consume the next batches that are complete, valid, uncompressed and not transactional."""
        records = self.records
        data = memoryview(records._buffer)
        run_start = records._pos - len(records._next_slice)
        start = run_start
        last_header = None
        descriptors: list[int] = []
        while start + _HEADER.size <= len(data) and start - run_start < MAX_RUN_BYTES:
            header = _HEADER.unpack_from(data, start)
            _, length, _, magic, crc, attributes = header[:6]
            records_start = start + _HEADER.size
            end = start + DefaultRecordBatch.AFTER_LEN_OFFSET + length
            if magic != 2 or attributes & _NON_PLAIN_ATTRIBUTES:
                break
            if not records_start <= end <= len(data):
                break
            if crc32c(data[start + DefaultRecordBatch.ATTRIBUTES_OFFSET : end]) != crc:
                break
            descriptors += _describe_batch(header, _HEADER.size, end - records_start)
            last_header = start
            start = end
        if last_header is None:
            return None
        records._pos = start
        records._cache_next()
        last_batch = DefaultRecordBatch(data[last_header : last_header + _HEADER.size])
        return _RunRecord(last_batch, BatchRun(data[run_start:start], descriptors))


def _describe_batch(header: tuple[int, ...], header_size: int, size: int) -> tuple[int, ...]:
    """Return a batch's descriptor. With log-append time, the records' time deltas are ignored."""
    base_offset, _, _, _, _, attributes, _, first_time, max_time, _, _, _, record_count = header
    is_append_time = attributes & DefaultRecordBatch.TIMESTAMP_TYPE_MASK
    timestamp = max_time if is_append_time else first_time
    return header_size, size, base_offset, record_count, timestamp, not is_append_time


class _RunRecord:
    """Acts as the last batch of a run, and as that batch's only record, at its last offset."""

    magic = 2
    is_control_batch = False
    key = None
    checksum = None
    headers: tuple[()] = ()
    size_in_bytes = 0
    timestamp = 0
    timestamp_type = 0

    def __init__(self, batch: DefaultRecordBatch, run: BatchRun | None = None) -> None:
        self.batch = batch
        self.value = run
        self.offset = batch.last_offset

    def __getattr__(self, name: str) -> object:
        return getattr(self.batch, name)

    def validate_crc(self) -> bool:
        return self.value is not None or self.batch.validate_crc()

    def __iter__(self) -> Iterator["_RunRecord"]:
        if self.value is None:
            batch = self.batch
            batch._maybe_uncompress()
            data = memoryview(batch._buffer)[batch._pos :]
            self.value = BatchRun(data, list(_describe_batch(batch._header_data, 0, len(data))))
        yield self


def _free_late_responses(consumer: KafkaConsumer) -> None:
    """Break the reference cycle through a timeout's traceback, which retains the late response.

    Gain: after 8 timeouts, 1 fetch response awaits the garbage collector, against 9.
    """
    run_coroutine = consumer._net.run

    def run_without_traceback(*args: object) -> object:
        try:
            return run_coroutine(*args)
        except KafkaTimeoutError as error:
            raise type(error)(*error.with_traceback(None).args) from None

    consumer._net.run = run_without_traceback


def _receive_in_place(consumer: KafkaConsumer) -> None:
    """Receive into the frame's buffer. The library reads 4 KiB at a time, and copies five times.

    Gain: training costs 2,790 ns of CPU time a message, against 3,540 ns (300,000 messages).
    """
    build_transport = consumer._manager._build_transport

    async def build_patched_transport(*args: object, **kwargs: object) -> KafkaTCPTransport:
        transport = await build_transport(*args, **kwargs)
        transport._sock_recv = functools.partial(_receive_into_frame, transport)
        return transport

    consumer._manager._build_transport = build_patched_transport


class _ZeroCopyFrame(KafkaBytes):
    def read(self, nbytes: int | None = None) -> bytes | memoryview:
        return memoryview(self)[self.tell() :] if nbytes is None else super().read(nbytes)


def _receive_into_frame(transport: KafkaTCPTransport) -> tuple[bytes, Exception | None]:
    """Return only a frame's first chunk and last byte, so that the library still frames it."""
    frame = transport._protocol.parser._rbuffer
    connection = transport._sock
    try:
        while frame is not None and frame.tell() < len(frame) - 1:
            frame.__class__ = _ZeroCopyFrame
            if not (size := connection.recv_into(memoryview(frame)[frame.tell() : -1])):
                break
            frame.seek(frame.tell() + size)
        chunk = connection.recv(RECEIVE_BYTES)
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return b"", None
    except OSError as error:
        return b"", KafkaConnectionError(error)
    return chunk, None if chunk else KafkaConnectionError("socket disconnected")
