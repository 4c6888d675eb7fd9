"""The command line: it parses, runs one command, and turns an error into a message and a status."""

import argparse
import os
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

from connectors.errors import OperationalError, StoppedError, UserError
from pipeline.cli import process
from pipeline.cli.parser import OUTPUT_HELP, build_parser, get_setting_flags

if TYPE_CHECKING:
    from pipeline.config.schema import Settings

DEFAULT_CONFIG_PATH = "config.yaml"


def main(argv: list[str] | None = None) -> NoReturn:
    process.tune_process()
    process.configure_logging()
    stop_event = process.install_signal_handlers()
    process.exit_immediately(_run_and_get_status(argv, stop_event))


def _run_and_get_status(argv: list[str] | None, stop_event: threading.Event) -> int:
    """Run the command. Return 2 for a usage error, 1 for an operational error, otherwise 0."""
    try:
        arguments = build_parser().parse_args(argv)
        arguments.handler(_load_settings(arguments), arguments, stop_event)
        sys.stdout.flush()
    except BrokenPipeError:
        pass
    except StoppedError as error:
        _print_error(str(error))
        return int(error.has_uncommitted_work)
    except (UserError, OperationalError, OSError) as error:
        _print_error(str(error))
        return 2 if isinstance(error, UserError) else 1
    except Exception as error:
        if not type(error).__module__.startswith("kafka"):
            raise
        _print_error(f"Kafka failed: {error!r}")
        return 1
    return 0


def _load_settings(arguments: argparse.Namespace) -> "Settings":
    from pipeline.config.loader import load_settings  # Not needed for --help.

    flags = get_setting_flags(arguments)
    config_path = arguments.config
    may_resume = False
    if arguments.command == "run":
        may_resume = not (arguments.dry_run or arguments.fresh)
        if not config_path and not flags["source.address"] and os.path.exists(DEFAULT_CONFIG_PATH):
            config_path = DEFAULT_CONFIG_PATH
    settings = load_settings(config_path, arguments.set, flags, may_resume)
    if arguments.command in ("subscribe", "serve") and not settings.output:
        raise UserError(f"name the output to read: {OUTPUT_HELP}")
    return settings


def _print_error(message: str) -> None:
    print(f"sgdstream: {message}", file=sys.stderr)
