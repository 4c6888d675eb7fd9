"""Serves an output's predictions and dashboard over HTTP."""

import logging
import socket
import threading

import uvicorn

from connectors.errors import UserError
from pipeline.config.schema import Settings
from pipeline.subscriber import Subscriber
from pipeline.web.app import create_app
from pipeline.web.history import UpdateHistory

log = logging.getLogger(__name__)


def serve_output(settings: Settings, stop_event: threading.Event, host: str, port: int) -> None:
    """Serve `settings.output` on `host`:`port` until `stop_event` is set."""
    listener = _open_listener(host, port)
    output = str(settings.output)
    with Subscriber(output, settings.kafka) as subscriber:
        app = create_app(subscriber, UpdateHistory(subscriber, output, settings.kafka))
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=5)
        )
        # Off the main thread, uvicorn installs no signal handlers.
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        log.info("serving on http://%s:%d", host, listener.getsockname()[1])
        while thread.is_alive() and not stop_event.wait(0.5):
            pass
        server.should_exit = True
        thread.join()


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error}); choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
