"""The transitions and episodes that the loop records from a Gymnasium environment."""

import pytest
import torch

from deepvfa.training import loop as loop_module
from tests.support.configs import make_toy_env_overrides
from tests.support.loops import assert_bitwise_equal, make_loop
from tests.support.replay import get_stored_transitions


def test_termination_takes_precedence_over_simultaneous_truncation():
    loop = make_loop(*make_toy_env_overrides("Counter", terminate_at=3))
    (metrics,) = loop.run_steps(6)
    assert get_stored_transitions(loop).terminated.tolist() == [False, False, True] * 2
    assert metrics.episodes.tolist() == [[3, 3, 3], [6, 3, 3]]


@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("reuse_array", [False, True])
def test_stored_transitions_hold_final_observation_and_never_span_reset(num_envs, reuse_array):
    loop = make_loop(*make_toy_env_overrides("Counter", reuse_array=reuse_array), f"num_envs={num_envs}")
    loop.run_steps(9 * num_envs)
    transitions = get_stored_transitions(loop)
    expected_observations = torch.tensor([0.0, 1, 2] * 3).repeat_interleave(num_envs)
    assert loop.steps == 9 * num_envs
    assert torch.equal(transitions.observation[:, 0], expected_observations)
    assert torch.equal(transitions.next_observation[:, 0], expected_observations + 1)
    assert torch.equal(transitions.done, expected_observations == 2)
    assert not transitions.terminated.any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "schedule",
    ["num_envs=2 algo.update_every=3 algo.updates=1", "num_envs=3 algo.update_every=2 algo.updates=2"],
)
def test_results_do_not_depend_on_length_of_step_sequence(schedule, device, monkeypatch):
    overrides = [*schedule.split(), "algo.warmup_steps=7", "algo.batch_size=2", "network.hidden=[4]"]
    mode, loops = "traced" if device == "cuda" else "eager", []
    for call_count in (0, 24):
        monkeypatch.setattr(loop_module, "SEQUENCE_CALL_COUNT", call_count)
        loops.append(make_loop(*overrides, f"device={device}", mode=mode))
    assert [loop._sequence is None for loop in loops] == [True, False]
    for steps in (5, 38, 29):
        assert_bitwise_equal(*loops, steps)
    assert loops[0].updates == loops[1].updates > 0
