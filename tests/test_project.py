"""The import rules: which package may depend on which."""

import ast
import functools
import subprocess
import sys

import pytest

from tests.support import ROOT

# A module may import only from its own layer and from earlier ones.
LAYERS = [
    "connectors.errors",
    "connectors.address",
    "connectors.positions",
    "connectors.native",
    "connectors.data",
    "connectors.source",
    "connectors.output",
    "connectors.formats",
    "connectors.files",
    "connectors.kafka",
    "connectors.prefetch",
    "pipeline.config",
    "pipeline.features",
    "pipeline.learning",
    "pipeline.storage",
    "pipeline.join",
    "pipeline.training",
    "pipeline.factory",
    "pipeline.estimator",
    "pipeline.subscriber",
    "pipeline.__init__",
    "pipeline.web",
    "pipeline.jobs",
    "pipeline.cli",
    "pipeline.__main__",
]
PACKAGES = ("connectors", "pipeline")

# `features` and `learning` compute; they do no I/O, read no clock and load no settings. They may
# take the option structs of `pipeline.config`, which are plain data, and parse with `datetime`.
IMPURE_MODULES = [
    *("io", "os", "pathlib", "shutil", "socket", "sqlite3", "subprocess", "sys", "tempfile"),
    *("time", "kafka", "confluent_kafka", "yaml"),
    *("connectors.data.spool", "connectors.files", "connectors.kafka", "connectors.output"),
    *("connectors.prefetch", "connectors.source", "pipeline.config"),
]
OPTION_MODULES = ["pipeline.config.model_schema", "pipeline.config.schema"]
IMPURE_FUNCTIONS = {"open", "print", "now", "utcnow", "today"}
PURITY_EXEMPTIONS = {
    # The adapter that types blocks on the prefetch threads. Its caller supplies the source.
    "pipeline.features.block_reader": ["connectors.prefetch"],
    # It checks the time field against the `Source` protocol, and reads nothing from it.
    "pipeline.features.event_time": ["connectors.source"],
}


def is_within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


@functools.cache
def parse_modules(*directories):
    """Return the syntax tree of each module under `directories`, by dotted name."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
        for directory in directories
        for path in sorted((ROOT / directory).rglob("*.py"))
    }


def get_called_name(node):
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", None) or getattr(node.func, "id", None)
    return None


def find_imports(module_name, tree):
    """Yield every dotted name that `tree` imports, at any depth, statically or dynamically."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = module_name.split(".")[: -node.level] if node.level else []
            package = ".".join([*parents, *filter(None, [node.module])])
            yield from (f"{package}.{alias.name}" for alias in node.names)
        elif get_called_name(node) in ("import_module", "__import__"):
            argument = node.args[0]
            prefix = argument.values[0] if isinstance(argument, ast.JoinedStr) else argument
            # A name that is wholly computed may be any module of the project.
            yield prefix.value.rstrip(".") if isinstance(prefix, ast.Constant) else "pipeline.cli"


def list_imports(*directories):
    """Return (importing module, imported name) for each import under `directories`."""
    modules = parse_modules(*directories)
    assert modules
    return [(name, target) for name, tree in modules.items() for target in find_imports(name, tree)]


def get_layer_index(name):
    if name in ("connectors", "connectors.__init__"):
        return 0
    package, _, member = name.partition(".")
    if package == "pipeline" and not member[:1].islower() and member != "__main__":
        name = "pipeline.__init__"  # The package itself, or a class that it exports.
    indices = [index for index, layer in enumerate(LAYERS) if is_within(name, [layer])]
    assert indices, f"{name} is in no layer; add its package to LAYERS"
    return indices[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def load():\n    import pipeline.web.app", "pipeline.web.app"),
        ("from pipeline import factory", "pipeline.factory"),
        ("from ..training import trainer", "pipeline.training.trainer"),
        ("importlib.import_module('pipeline.jobs')", "pipeline.jobs"),
        ("import_module(f'pipeline.jobs.{name}')", "pipeline.jobs"),
        ("import_module(name)", "pipeline.cli"),
    ],
)
def test_every_form_of_import_is_detected(source, expected):
    assert list(find_imports("pipeline.learning.model", ast.parse(source))) == [expected]
    assert get_layer_index(expected) > get_layer_index("pipeline.learning.model")


def test_modules_import_only_from_earlier_layers():
    layer_indices = {name: get_layer_index(name) for name in parse_modules(*PACKAGES)}
    violations = [
        f"{name} imports {target}"
        for name, target in list_imports(*PACKAGES)
        if is_within(target, PACKAGES) and get_layer_index(target) > layer_indices[name]
    ]
    assert violations == []


def test_config_imports_no_connector_but_errors_addresses_and_kafka_options():
    allowed = ["connectors.errors", "connectors.address", "connectors.kafka.options"]
    violations = [
        f"{name} imports {target}"
        for name, target in list_imports("pipeline/config")
        if is_within(target, ["connectors"]) and not is_within(target, allowed)
    ]
    assert violations == []


@pytest.mark.parametrize("directory", ["pipeline/features", "pipeline/learning"])
def test_features_and_learning_use_no_io_clock_or_settings_loader(directory):
    violations = [
        f"{name} imports {target}"
        for name, target in list_imports(directory)
        if is_within(target, IMPURE_MODULES)
        and not is_within(target, OPTION_MODULES + PURITY_EXEMPTIONS.get(name, []))
    ]
    violations += [
        f"{name} calls {get_called_name(node)}"
        for name, tree in parse_modules(directory).items()
        for node in ast.walk(tree)
        if get_called_name(node) in IMPURE_FUNCTIONS
    ]
    assert violations == []


def test_nothing_imports_pickle():
    assert [name for name, target in list_imports(*PACKAGES) if is_within(target, ["pickle"])] == []


def test_no_module_imports_a_test_module():
    violations = [
        f"{name} imports {target}"
        for name, target in list_imports("tests", "benchmarks")
        for test_module in parse_modules("tests")
        if ".test_" in test_module and is_within(target, [test_module])
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("module", "unexpected"),
    [
        ("pipeline.cli", {"msgspec", "numpy", "numba", "pipeline.config", "pipeline.jobs"}),
        ("pipeline.jobs.subscribe", {"numpy", "numba"}),
    ],
)
def test_parsing_and_subscribing_load_no_heavy_module(module, unexpected):
    command = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert module in loaded
    assert not loaded & unexpected
