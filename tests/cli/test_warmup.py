"""The first run on a machine compiles every kernel."""

import importlib
import pkgutil

import connectors
import pipeline
from connectors.native import jit
from pipeline.cli.warmup import find_kernel_modules
from tests.support import make_rows, run_cli, write_csv


def test_every_module_that_defines_a_kernel_is_discovered():
    for package in (connectors, pipeline):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name != "pipeline.__main__":
                importlib.import_module(module.name)
    defining_modules = {kernel.function.__module__ for kernel in jit.kernels}
    expected = {name for name in defining_modules if not name.startswith("tests.")}
    assert expected
    assert expected <= set(find_kernel_modules())


def test_only_the_first_run_on_a_machine_compiles(tmp_path, monkeypatch, kafka):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    assert "compiling" in run_cli("run", "river:Phishing").stderr
    rows = make_rows(20_000)
    for source in (write_csv(tmp_path / "rows.csv", rows), kafka.create_filled_topic(rows[:100])):
        result = run_cli("run", source, "--until-end", "--set=train.shuffle=true")
        assert "compiling" not in result.stderr
