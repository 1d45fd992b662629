"""Settings as people type them after `--set`."""

from functools import reduce
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.data import InputError
from lasvad.models import load_plugin
from lasvad.pipeline.run.config import load_config
from lasvad.pipeline.run.overrides import training_config


def value_of(text, **options):
    config = load_config(training_config([text], options), options.get("preset"))
    return reduce(getattr, text.partition("=")[0].strip().split("."), config)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("learning_rate=1e-3", 0.001),
        ("lasvad.acc=off", "off"),
        ("lasvad.acc=KMeans", "kmeans"),
        ("lasvad.iam = off", False),
        ("lasvad.acc_quantile=null", None),
        ("lasvad.acc_quantile=None", None),
        ("decay_epochs=[20, 30]", [20, 30]),
        ("decay_epochs=20,30", [20, 30]),
        ("decay_epochs=20", [20]),
        ("decay_epochs=[]", []),
        ("backbone.blocks=all", "all"),
        ("backbone.blocks=010", 10),
    ],
)
def test_values_are_read_as_they_are_meant(text, value):
    assert value_of(text, finetune=True) == value


def test_a_setting_of_finetuning_is_refused_without_it():
    with pytest.raises(InputError, match="add --finetune"):
        value_of("backbone.blocks=4")


@settings(max_examples=8)
@given(st.floats(1e-9, 10), st.sampled_from(["{!r}", "{:.17e}"]))
def test_any_number_is_kept_exactly(number, form):
    assert value_of(f"learning_rate={form.format(number)}") == number


def test_none_is_a_word_where_a_setting_has_it():
    assert value_of("tacnet.clustering=none", head="tacnet") == "none"


def test_a_setting_goes_over_the_preset_and_the_file_and_keeps_the_rest(tmp_path):
    (tmp_path / "config.yaml").write_text("lasvad: {width: 32, layers: 3}")
    options = {"config": tmp_path / "config.yaml", "preset": "ucf-crime"}
    config = load_config(training_config(["lasvad.width=16", "epochs=null"], options), "ucf-crime")
    assert (config.lasvad.width, config.lasvad.layers, config.lasvad.motion) == (16, 3, False)
    assert config.epochs is None


def test_a_plugins_settings_are_known():
    load_plugin(Path(__file__).parents[1] / "helpers/example_head.py")
    assert value_of("topk.k=5", head="topk") == 5
    with pytest.raises(InputError, match=r"did you mean 'topk\.width'"):
        value_of("topk.widht=5", head="topk")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["learning-rate=1"], "^--set: unknown setting 'learning-rate'; did you mean 'learning_rate'"),
        (["acc=off"], "did you mean 'lasvad.acc'"),
        (["epochs=many"], "epochs is 'many'"),
        (["epochs"], "is not KEY=VALUE"),
        (["epochs=1", "epochs=2"], "given twice"),
        (["seed=1"], "also given as --seed"),
        (["tacnet.motion=off"], "would change nothing"),
    ],
)
def test_mistakes_are_named(texts, message):
    with pytest.raises(InputError, match=message):
        training_config(texts, {"seed": 2})
