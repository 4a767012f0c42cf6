"""The videos that `deepvfa evaluate` writes."""

import tracemalloc

import numpy as np
import pytest

import deepvfa

pytestmark = pytest.mark.slow


def read_frames(video_path):
    import imageio_ffmpeg  # not installed on every machine that collects the GPU tests

    reader = imageio_ffmpeg.read_frames(str(video_path))
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def test_videos_show_evaluated_episodes_and_are_never_overwritten(run_cli, tmp_path):
    output = run_cli("evaluate", "dqn_acrobot", "--episodes", "2", "--videos", "2").out
    frame_counts = sorted(len(read_frames(path)) for path in tmp_path.glob("videos/*.mp4"))
    # The reward is -1 for each step but the last.
    assert f"from {1 - frame_counts[1]} to {1 - frame_counts[0]}" in output
    run_cli("evaluate", "dqn_acrobot", "--episodes", "1", "--video", "eval.max_steps=9")
    frames = read_frames(tmp_path / "videos/dqn_acrobot-3.mp4")
    assert len(frames) == 9 and (frames[0] != frames[8]).any()


def test_videos_are_written_without_keeping_frames_in_memory(run_cli, tmp_path):
    run_cli("evaluate", "dqn_mountain_car", "--episodes", "1", "eval.max_steps=1")  # imports are then not measured
    tracemalloc.start()
    run_cli("evaluate", "dqn_mountain_car", "--episodes", "8", "--videos", "8", "eval.max_steps=5")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(list(tmp_path.glob("videos/*.mp4"))) == 8
    assert peak_bytes < 20 * 600 * 400 * 3  # half of the 40 frames


def test_atari_evaluation_writes_color_video_and_normalizes_only_complete_game(run_cli, train_short_run, tmp_path):
    run = train_short_run("env=atari", "steps=1", "algo.replay_capacity=10", "eval.episodes=0", "network.hidden=[4]")
    output = run_cli("evaluate", run.path, "--episodes", "1", "--video", "env.protocol=noop", "env.max_frames=200").out
    assert "noop, max_frames=200" in output and "human" not in output
    complete_game = deepvfa.evaluate_policy(run, episodes=1, **{"env.protocol": "noop"})
    assert complete_game.human_normalized_score == pytest.approx((complete_game.mean + 20.7) / 35.3)
    frame = read_frames(next(tmp_path.glob("videos/*")))[-1]
    assert frame.shape == (210, 160, 3)
    assert frame[100, 40].tolist() == pytest.approx([144, 72, 17], abs=6)
