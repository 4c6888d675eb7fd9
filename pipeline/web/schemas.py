"""The request limits of POST /predict, and its OpenAPI description.

The description is explicit because the route bypasses FastAPI's parameter handling.
"""

from collections.abc import Mapping

MAX_BODY_BYTES = 16 << 20
MAX_SAMPLES = 100_000

_SAMPLE_SCHEMA = {"type": "object", "examples": [{"age": 39, "job": "admin"}]}
_SAMPLE_ARRAY_SCHEMA = {"type": "array", "items": _SAMPLE_SCHEMA, "maxItems": MAX_SAMPLES}
_PREDICTION_PROPERTIES = {
    "version": {"type": "integer"},
    "probability": {"type": "number", "description": "For one sample"},
    "probabilities": {"type": "array", "items": {"type": "number"}, "description": "For an array"},
    "unknown_fields": {"type": "array", "items": {"type": "string"}},
    "missing_fields": {"type": "array", "items": {"type": "string"}},
    "unseen_values": {"type": "object", "additionalProperties": {"type": "number"}},
}
_PREDICTION_SCHEMA = {"type": "object", "properties": _PREDICTION_PROPERTIES}


def _describe_json_body(schema: Mapping[str, object], description: str) -> dict[str, object]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


NO_MODEL_RESPONSE: dict[str, object] = {"description": "There is no model yet"}
PREDICT_REQUEST_BODY = _describe_json_body(
    {"oneOf": [_SAMPLE_SCHEMA, _SAMPLE_ARRAY_SCHEMA]}, "Samples"
)
PREDICT_RESPONSES: dict[int | str, dict[str, object]] = {
    200: _describe_json_body(_PREDICTION_SCHEMA, "The positive class's probability"),
    400: {"description": "Not a JSON object, or an array of them"},
    413: {"description": f"Over {MAX_BODY_BYTES >> 20} MiB or {MAX_SAMPLES:,} samples"},
    422: {"description": "A sample cannot be scored"},
    503: NO_MODEL_RESPONSE,
}
