"""The handler of POST /predict."""

import msgspec
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from pipeline.learning.input_report import Findings
from pipeline.subscriber import NoModelError, Subscriber
from pipeline.web.collector import ServerCollector
from pipeline.web.schemas import MAX_BODY_BYTES, MAX_SAMPLES

MAX_INLINE_BYTES = 1 << 16  # A larger request is scored on a thread, to keep the event loop free.
Sample = dict[str, object]
_decode_body = msgspec.json.Decoder(Sample | list[Sample]).decode


def make_json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


class PredictionHandler:
    def __init__(self, subscriber: Subscriber, collector: ServerCollector) -> None:
        self._subscriber = subscriber
        self._collector = collector

    async def handle_request(self, request: Request) -> Response:
        """Score one sample, or an array of them, with the newest model."""
        body = bytearray()
        while True:
            message = await request.receive()
            body += message.get("body", b"")
            if len(body) > MAX_BODY_BYTES:
                return self._reject_request(413, f"the body exceeds {MAX_BODY_BYTES >> 20} MiB")
            if not message.get("more_body"):
                break
        if len(body) < MAX_INLINE_BYTES:
            return self._score_body(body)
        return await run_in_threadpool(self._score_body, body)

    def _score_body(self, body: bytearray) -> Response:
        try:
            samples = _decode_body(body)
        except (ValueError, RecursionError) as error:
            return self._reject_request(400, f"send a JSON object, or an array of them: {error}")
        try:
            predictor = self._subscriber.model
            if isinstance(samples, dict):
                probability, findings = predictor.score_one(samples)
                self._collector.prediction_count += 1
                return _make_prediction("probability", probability, predictor.version, findings)
            if len(samples) > MAX_SAMPLES:
                return self._reject_request(413, f"more than {MAX_SAMPLES:,} samples")
            scores, findings = predictor.score_many(samples)
            self._collector.prediction_count += len(samples)
            return _make_prediction("probabilities", scores.tolist(), predictor.version, findings)
        except NoModelError:
            return self._reject_request(503, "there is no model yet")
        except ValueError as error:
            return self._reject_request(422, str(error))

    def _reject_request(self, status: int, reason: str) -> Response:
        self._collector.rejected_request_count += 1
        return make_json_response({"detail": reason}, status)


def _make_prediction(key: str, value: object, version: int, findings: Findings) -> Response:
    content = {key: value, "version": version, "unknown_fields": findings.unknown_fields}
    if findings.missing_fields:
        content["missing_fields"] = findings.missing_fields
    if findings.unseen_values:
        content["unseen_values"] = findings.unseen_values
    return make_json_response(content)
