import io

import pytest
from PIL import Image

import deepvfa
from tests.support.outputs import read_events


@pytest.mark.slow
def test_evaluation_logs_video_clip_and_value_plot(train_short_run):
    run = train_short_run("env=mountain_car", "eval.clip=true", "eval.picture=true", "eval.max_steps=30")
    events = read_events(run.path)
    clip, plot = (
        Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string)) for tag in ("eval/clip", "eval/values")
    )
    assert (clip.format, plot.format) == ("GIF", "PNG")
    assert clip.n_frames > 5


def test_value_plot_raises_input_error_unless_observations_are_2d(train_short_run):
    with pytest.raises(deepvfa.InputError, match="two bounded dimensions"):
        train_short_run("eval.picture=true")
