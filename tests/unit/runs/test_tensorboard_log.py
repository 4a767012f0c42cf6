import pytest
from tensorboard.plugins.hparams import metadata

import deepvfa
from tests.support.outputs import read_events, read_scalar_series


@pytest.mark.slow
def test_scalars_and_hyperparameters_share_one_event_file(train_short_run):
    run = train_short_run("network.hidden=[8,4]", "algo.lr=0.003", "log_every=100")
    assert len(list(run.path.rglob("*tfevents*"))) == 1
    events = read_events(run.path)
    tags = events.Tags()["scalars"]
    train_metrics = ("return", "length", "loss", "value", "epsilon", "lr", "grad_norm", "steps_per_second")
    assert set(tags) == {"eval/return", *(f"train/{name}" for name in train_metrics)}
    assert {tag: read_scalar_series(run, tag)[-1][1] for tag in tags} == pytest.approx(run.summary["metrics"])
    session_start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hyperparameters = metadata.parse_session_start_info_plugin_data(session_start).hparams
    assert hyperparameters["algo.lr"].number_value == 0.003
    assert hyperparameters["network.hidden"].string_value == "[8, 4]"


def test_hyperparameters_are_current_after_resume(train_short_run):
    run = train_short_run("steps=20")
    deepvfa.resume(run.path, steps=40)
    events = read_events(run.path)
    session_start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    assert metadata.parse_session_start_info_plugin_data(session_start).hparams["steps"].number_value == 40
    assert [event.step for event in events.Scalars("train/lr")] == [20, 40]
