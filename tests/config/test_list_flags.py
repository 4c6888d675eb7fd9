"""Repeated --set flags of one list setting."""

from pipeline.config import loader


def test_repeated_list_flags_accumulate(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("features: {ignore: [file]}")

    def load_ignore(*values):
        assignments = [f"features.ignore={value}" for value in values]
        return loader.load_settings(path, assignments).features.ignore

    assert load_ignore("a", "b,c", "a") == ["a", "b", "c"]
    assert load_ignore("a", "[]", "b") == ["b"]
    settings = loader.load_settings(
        None,
        [
            "features.crosses=[[a, b]]",
            "features={crosses: [[c, d]]}",
            "challengers={optimizer: sgd}",
            "challengers={optimizer: ftrl, l1: null}",
        ],
    )
    assert settings.features.crosses == [("a", "b"), ("c", "d")]
    assert [challenger.name for challenger in settings.challengers] == ["sgd", "ftrl"]
