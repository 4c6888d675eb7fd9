"""The docs against the code: settings, links, configs and commands."""

import re
import shlex

import pytest

from pipeline.cli.parser import build_parser
from pipeline.config.keys import list_keys
from pipeline.config.loader import load_settings
from tests.support import ROOT, run_cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_every_setting_is_documented_with_its_default():
    text = (ROOT / "docs/configuration.md").read_text()
    default_cells = dict(re.findall(r"^\| `([a-z0-9_.]+)` \| ([^|]*)\|", text, re.M))
    assert sorted(default_cells) == sorted(list_keys())
    assignments = [
        f"{key}={match[1]}"
        for key, cell in default_cells.items()
        if (match := re.fullmatch(r"`(.*)` ", cell))
    ]
    assert len(assignments) > 15
    assert load_settings(None, assignments) == load_settings(None)


@for_each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@for_each_page
def test_yaml_examples_load(page, tmp_path):
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
        if not example.startswith("services:"):
            (tmp_path / "config.yaml").write_text(example)
            load_settings(tmp_path / "config.yaml")


@for_each_page
def test_commands_parse_and_the_self_contained_ones_run(page, tmp_path):
    for line in re.findall(r"^sgdstream (.*)", page.read_text().replace("\\\n", ""), re.M):
        arguments = shlex.split(re.split(r" [|>] ", line)[0], comments=True)
        load_settings(None, build_parser().parse_args(arguments).set)
        if re.match("(run|compare) river:", line) and "kafka:" not in line:
            run_cli(*arguments, cwd=tmp_path)
