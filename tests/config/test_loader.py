"""Loading the settings from a YAML file, `--set` assignments and flags."""

import pytest

from connectors.errors import UserError
from pipeline.config.loader import load_settings

CANONICAL_CONFIG = """\
source:
  address: rows.csv
model:
  optimizer: sgd
  learning_rate: 0.5
train:
  shuffle: true
"""
COMPACT_CONFIG = """\
source: rows.csv
model.optimizer: ${OPTIMIZER}
model.learning-rate: ${RATE:-0.5}
train: {shuffle: on}
output:
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_CONFIG.replace("\n", "\r\n"),
        CANONICAL_CONFIG.replace("  ", "\t"),
        CANONICAL_CONFIG.replace(": ", ":\u00a0"),
        CANONICAL_CONFIG.replace("sgd", "SGD").replace("true", "Yes").replace("0.5", '"5e-1"'),
        COMPACT_CONFIG,
    ],
)
def test_equivalent_spellings_give_equal_settings(tmp_path, monkeypatch, text):
    monkeypatch.setenv("OPTIMIZER", "sgd")
    (tmp_path / "canonical.yaml").write_text(CANONICAL_CONFIG)
    (tmp_path / "variant.yaml").write_bytes(text.encode())
    assert load_settings(tmp_path / "variant.yaml") == load_settings(tmp_path / "canonical.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kafka:\n  password: [secret\n", "line 3"),
        ("output: a\noutput: b\n", "repeated"),
        ("kafka:\n  password: ${UNSET_VARIABLE}\n", "UNSET_VARIABLE"),
        ("labels:\n  wait: soon\n", "'soon' is not a duration"),
        ("model:\n  learning_rate: 0.1\n", "auto finds its own"),
        ("model:\n  l2: 0,5\n", "must be a number"),
        ("source:\n  separator: ab\n", "one ASCII character.*'ab'"),
        ("features:\n  crosses: [[a, b, c]]\n", "takes pairs"),
        ("label: churn\n", "did you mean labels.field"),
    ],
)
def test_an_invalid_config_is_refused_without_printing_secrets(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=cause) as error:
        load_settings(tmp_path / "config.yaml")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("value", ["no", "01", "1.0", "true"])
def test_a_string_setting_keeps_its_spelling(tmp_path, value):
    (tmp_path / "config.yaml").write_text(f"labels:\n  positive: {value}\n")
    assert load_settings(tmp_path / "config.yaml").labels.positive == value


def test_assignments_replace_the_files_list_and_then_accumulate(tmp_path):
    (tmp_path / "config.yaml").write_text("features:\n  ignore: [a]\n")
    assignments = ["features.ignore=b,c", "features.ignore=c,d"]
    assert load_settings(tmp_path / "config.yaml", assignments).features.ignore == ["b", "c", "d"]


def test_flags_override_assignments():
    settings = load_settings(
        None, ["labels.field=a", "output=out"], {"labels.field": "b", "output": None}
    )
    assert settings.explicit_values == {"labels.field": "b", "output": "out"}


def test_challenger_params_are_read_as_json_where_possible():
    assignment = "challengers=[{river: tree.Tree, params: {depth: 3, prune: True, leaf: nb}}]"
    (challenger,) = load_settings(None, [assignment]).challengers
    assert challenger.params == {"depth": 3, "prune": True, "leaf": "nb"}
    assert challenger.name == "river:tree.Tree"
