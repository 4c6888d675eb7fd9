"""The HTTP routes."""

from importlib import metadata, resources

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from pipeline.storage.update_schema import HealthReport
from pipeline.subscriber import Subscriber
from pipeline.web.collector import ServerCollector
from pipeline.web.history import UpdateHistory
from pipeline.web.prediction import PredictionHandler, make_json_response
from pipeline.web.schemas import NO_MODEL_RESPONSE, PREDICT_REQUEST_BODY, PREDICT_RESPONSES

# By URL path, the file name and the media type.
_STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/dashboard.css": ("dashboard.css", "text/css"),
}
_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:",
    "x-content-type-options": "nosniff",
}


def create_app(subscriber: Subscriber, history: UpdateHistory) -> FastAPI:
    # FastAPI's documentation pages are disabled because they load scripts from the internet.
    app = FastAPI(
        title="sgdstream", version=metadata.version("sgdstream"), docs_url=None, redoc_url=None
    )
    collector = ServerCollector(subscriber)
    _add_predict_route(app, PredictionHandler(subscriber, collector))
    _add_monitoring_routes(app, subscriber, collector)
    _add_dashboard_routes(app, history)
    return app


# Each documented route has a `name`, from which OpenAPI derives the public operation id.


def _add_predict_route(app: FastAPI, handler: PredictionHandler) -> None:
    # The first route handles requests, since FastAPI's parameter handling costs more than scoring.
    # The second exists only for the OpenAPI document.
    app.add_route("/predict", handler.handle_request, ["POST"], include_in_schema=False)
    app.add_api_route(
        "/predict",
        handler.handle_request,
        methods=["POST"],
        name="predict",
        responses=PREDICT_RESPONSES,
        openapi_extra={"requestBody": PREDICT_REQUEST_BODY},
    )


def _add_monitoring_routes(
    app: FastAPI, subscriber: Subscriber, collector: ServerCollector
) -> None:
    registry = CollectorRegistry()
    registry.register(collector)

    @app.get("/health", name="health", responses={503: NO_MODEL_RESPONSE})
    async def get_health() -> Response:
        """Report whether there is a model to score with, and its alarms and hold.

        A broker outage, an alarm or a hold does not affect the status code.
        """
        version = subscriber.version
        health = subscriber.update or HealthReport()
        content = {
            "status": "ok" if version else "no model",
            "version": version,
            "age_seconds": subscriber.age,
            "connected": subscriber.connected,
            "alarms": sorted({alarm["name"] for alarm in health.get("alarms", [])}),
            "held_since": health.get("held_since"),
        }
        return make_json_response(content, 200 if version else 503)

    @app.get("/metrics", name="metrics")
    async def get_metrics() -> Response:
        """Return the Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _add_dashboard_routes(app: FastAPI, history: UpdateHistory) -> None:
    @app.get("/history", include_in_schema=False)
    async def get_history() -> Response:
        return make_json_response(history.get_snapshot())

    for path in _STATIC_FILES:
        app.add_route(path, _get_static_file, include_in_schema=False)


async def _get_static_file(request: Request) -> Response:
    file_name, media_type = _STATIC_FILES[request.scope["path"]]
    content = (resources.files("pipeline.web") / file_name).read_bytes()
    return Response(content, headers=_SECURITY_HEADERS, media_type=media_type)
