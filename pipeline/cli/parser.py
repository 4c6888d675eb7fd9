"""The commands' arguments. One whose destination has a dot, or is `output`, is that setting."""

import argparse
from argparse import ArgumentParser

from pipeline.cli import commands

SOURCE_HELP = "a file or glob, - for standard input, river:Phishing, or kafka://HOST:PORT/TOPIC"
OUTPUT_HELP = "a directory, or kafka://HOST:PORT/TOPIC"


def build_parser() -> ArgumentParser:
    """Return the parser. Its result's `handler` is the command's function in `commands`."""
    root = ArgumentParser(prog="sgdstream", description="Online logistic regression on streams.")
    subparsers = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str, example: str) -> ArgumentParser:
        parser = subparsers.add_parser(
            name,
            help=description,
            description=description,
            epilog=f"example:\n  sgdstream {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("-c", "--config", metavar="FILE", help="read settings from a YAML file")
        parser.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="set one setting"
        )
        return parser

    for name, description, example, add_arguments in _COMMANDS:
        add_arguments(add_command(name, description, example))
    return root


def get_setting_flags(arguments: argparse.Namespace) -> dict[str, object]:
    """Return the parsed arguments that are settings, by dotted key."""
    return {key: value for key, value in vars(arguments).items() if "." in key or key == "output"}


def _add_run_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_run)
    parser.add_argument(
        "source.address",
        nargs="*",
        metavar="SOURCE",
        help=f"{SOURCE_HELP}; with none, ./config.yaml is read",
    )
    parser.add_argument("-o", "--output", help=f"{OUTPUT_HELP}; with none, nothing is stored")
    _add_label_arguments(parser)
    _add_pacing_arguments(parser)
    parser.add_argument(
        "--until-end",
        action="store_true",
        dest="source.until_end",
        help="stop at the offsets that the topic has now",
    )
    start_mode = parser.add_mutually_exclusive_group()
    start_mode.add_argument(
        "--fresh", action="store_true", help="start a new model in an output that has one"
    )
    start_mode.add_argument(
        "--continue",
        action="store_true",
        dest="continue_from_new_source",
        help="train the output's model on another source",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print how each field would be read, as YAML to edit"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def _add_replay_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_replay)
    parser.add_argument(
        "source.address", nargs="+", metavar="FILE", help="files, a glob, - or river:NAME"
    )
    parser.add_argument("topic", metavar="TOPIC", help="kafka://HOST:PORT/TOPIC")
    _add_pacing_arguments(parser)
    parser.add_argument(
        "--shuffle",
        action="store_true",
        dest="train.shuffle",
        help="shuffle the rows, seeded by train.seed",
    )
    parser.add_argument("--loop", action="store_true", help="repeat the data set until stopped")
    parser.add_argument(
        "--resume", action="store_true", help="skip as many rows as the topic has received"
    )
    parser.add_argument(
        "--labels-to",
        dest="labels.source",
        metavar="TOPIC",
        help="send the labels to this topic, labels.delay later",
    )
    _add_label_arguments(parser)


def _add_subscribe_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_subscribe)
    parser.add_argument("output", nargs="?", metavar="OUTPUT", help=OUTPUT_HELP)
    start_mode = parser.add_mutually_exclusive_group()
    start_mode.add_argument(
        "--latest", action="store_true", help="print the newest update and exit"
    )
    start_mode.add_argument(
        "--from-start", action="store_true", help="begin with the oldest retained update"
    )
    parser.add_argument("--json", action="store_true", help="print each whole update as JSON")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_predict)
    parser.add_argument("output", metavar="OUTPUT", help=OUTPUT_HELP)
    parser.add_argument("source.address", nargs="+", metavar="DATA", help=SOURCE_HELP)
    parser.add_argument(
        "--version", type=int, metavar="N", help="use an older model that is still retained"
    )
    parser.add_argument(
        "--metrics", action="store_true", help="print log loss, accuracy and AUC as JSON instead"
    )
    _add_label_arguments(parser)


def _add_compare_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_compare)
    parser.add_argument("source.address", nargs="*", metavar="SOURCE", help=SOURCE_HELP)
    _add_label_arguments(parser)
    parser.add_argument(
        "--models",
        metavar="A,B,...",
        help="of batch, stochastic, decaying, mini-batch, any optimizer, river, river:CLASS "
        "and the config's challengers",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw losses, weights and boundaries")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")


def _add_serve_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.handle_serve)
    parser.add_argument("output", nargs="?", metavar="OUTPUT", help=OUTPUT_HELP)
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, metavar="P", help="default: %(default)s")


def _add_label_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--label", dest="labels.field", metavar="FIELD", help="the field to predict"
    )
    parser.add_argument(
        "--positive", dest="labels.positive", metavar="VALUE", help="its positive class"
    )


def _add_pacing_arguments(parser: ArgumentParser) -> None:
    pacing = parser.add_mutually_exclusive_group()
    pacing.add_argument("--rate", dest="source.rate", metavar="N", help="rows per second")
    pacing.add_argument(
        "--speed", dest="source.speed", metavar="X", help="X times the rate of the rows' event time"
    )
    parser.add_argument(
        "--time-field", dest="source.time_field", metavar="F", help="the field with each row's time"
    )


# Name, description, example arguments, and the function that adds the command's arguments.
_COMMANDS = (
    (
        "run",
        "learn from a source and publish updates",
        "churn.csv --label Churn -o out",
        _add_run_arguments,
    ),
    (
        "replay",
        "send a data set to a topic",
        "churn.csv kafka://localhost:9092/samples --rate 500",
        _add_replay_arguments,
    ),
    (
        "subscribe",
        "show the newest update, then follow",
        "kafka://localhost:9092/weights",
        _add_subscribe_arguments,
    ),
    ("predict", "print one probability for each row", "out customers.csv", _add_predict_arguments),
    (
        "compare",
        "run several learners on the same data",
        "river:Phishing --plot compare.png",
        _add_compare_arguments,
    ),
    (
        "serve",
        "serve predictions and a dashboard over HTTP",
        "out --port 8000",
        _add_serve_arguments,
    ),
)
