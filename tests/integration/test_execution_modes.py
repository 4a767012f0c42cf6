"""Traced, compiled and vectorized runs match eager single runs."""

import pytest
import torch

from deepvfa.engine import cpu_aot, cpu_interpreter, cuda_compile, cuda_graph, private_api
from deepvfa.engine.inductor import graph_passes, matmul
from deepvfa.engine.tracing import trace_step
from deepvfa.training.components import build_components
from deepvfa.training.program_description import describe_programs
from tests.support import DEVICES
from tests.support.configs import make_config
from tests.support.loops import assert_bitwise_equal, assert_runs_close, clone_state, make_loop
from tests.support.workloads import SHORT_SCHEDULE_OVERRIDES, SMALL_ATARI_OVERRIDES

pytestmark = pytest.mark.slow

RUN_OVERRIDES = [["seed=1"], ["seed=2", "algo.lr=1e-4", "algo.gamma=0.9", "algo.target_every=24"]]
WORKLOADS = {
    name: [*overrides, *SHORT_SCHEDULE_OVERRIDES]
    for name, overrides in {
        "cartpole": [],
        "acrobot_with_prefetch": ["env=acrobot", "num_envs=4", "optimizer=rmsprop", "optimizer.eps=1e-3"],
        "gymnasium": ["env=gymnasium", "env.id=CartPole-v1", "num_envs=2"],
        "atari": SMALL_ATARI_OVERRIDES,
    }.items()
}


@pytest.mark.parametrize("max_numpy_elements", [0, cpu_interpreter.MAX_NUMPY_ELEMENTS])  # 0 disables NumPy kernels
@pytest.mark.parametrize("workload", WORKLOADS)
def test_traced_mode_matches_eager_bitwise(workload, max_numpy_elements, monkeypatch):
    monkeypatch.setattr(cpu_interpreter, "MAX_NUMPY_ELEMENTS", max_numpy_elements)
    overrides = [*WORKLOADS[workload], *(["network.precision=bfloat16"] if workload == "atari" else [])]
    assert_bitwise_equal(make_loop(*overrides, mode="traced"), make_loop(*overrides))


@pytest.mark.compile
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("workload", ["cartpole", "acrobot_with_prefetch", "atari"])
def test_compiled_mode_matches_eager(workload, device):
    overrides = WORKLOADS[workload]
    assert_runs_close(make_loop(*overrides, f"device={device}", mode="compiled"), [make_loop(*overrides)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("workload", "mode"),
    [
        *((workload, "traced") for workload in WORKLOADS),
        pytest.param("cartpole", "compiled", marks=pytest.mark.compile),
    ],
)
def test_vectorized_runs_match_single_runs(workload, mode, device):
    overrides = WORKLOADS[workload]
    vectorized_loop = make_loop(*overrides, f"device={device}", run_overrides=RUN_OVERRIDES, mode=mode)
    assert_runs_close(vectorized_loop, [make_loop(*overrides, *extra_overrides) for extra_overrides in RUN_OVERRIDES])


@pytest.mark.compile
def test_nan_in_vectorized_run_does_not_affect_other_runs():
    control_loop, nan_loop = (
        make_loop(*WORKLOADS["cartpole"], run_overrides=RUN_OVERRIDES, mode="compiled") for _ in range(2)
    )
    nan_loop.states[0]["agent"]["theta"].fill_(torch.nan)
    for loop in (control_loop, nan_loop):
        loop.run_steps(100)
    torch.testing.assert_close(clone_state(nan_loop, 1), clone_state(control_loop, 1), atol=0, rtol=0)


@pytest.mark.compile
def test_compiled_program_is_reused_when_batchable_values_change(monkeypatch):
    make_loop(*WORKLOADS["cartpole"], mode="compiled")
    monkeypatch.setattr(cpu_aot, "_compile_graph", lambda *_: pytest.fail("the program was compiled again"))
    overrides = [*WORKLOADS["cartpole"], *RUN_OVERRIDES[1]]
    overrides += ["steps=500", "algo.epsilon_end=0.3", "algo.max_grad_norm=0.1", "optimizer.beta1=0.5"]
    assert_runs_close(make_loop(*overrides, mode="compiled"), [make_loop(*overrides)])


@pytest.mark.compile
def test_cached_program_is_rebuilt_when_corrupt(tmp_path, monkeypatch):
    def step_fn(state):
        state["x"].add_(1)

    monkeypatch.setenv("DEEPVFA_CACHE", str(tmp_path))
    state = {"x": torch.zeros(3)}
    package_path = tmp_path / f"{cpu_aot.compute_cache_key(trace_step(step_fn, state))}.pt2"
    package_path.write_bytes(b"truncated")
    (program,) = cpu_aot.build_programs([step_fn], state)
    state["x"].zero_()
    program()
    assert state["x"].tolist() == [1, 1, 1]
    assert package_path.stat().st_size > 1000


@pytest.mark.compile
@pytest.mark.parametrize("is_tuned", [False, True])
def test_compiled_sums_and_matmuls_match_eager(is_tuned, monkeypatch):
    monkeypatch.setattr(matmul, "is_amd_with_avx512", lambda: is_tuned)
    state = {
        "weights": torch.randn(2, 160, 160),
        "x": torch.randn(96, 160),
        "forward": torch.zeros(96, 160),
        "backward": torch.zeros(160, 160),
        "unaligned": torch.zeros(42, 21),
        "total": torch.zeros(()),
    }

    def step_fn(state):
        hidden = (state["x"] @ state["weights"][1].T).relu()
        state["forward"].copy_(hidden @ state["weights"][0])
        state["backward"].copy_(hidden.T @ state["x"])
        state["unaligned"].copy_(hidden[:30, :42].T @ state["weights"][0, :21, :30].T)
        state["total"].copy_(hidden.flatten()[3:].sum())

    graph_code = trace_step(step_fn, state, graph_passes.DECOMPOSITIONS).graph.code
    assert ("mkldnn._linear_pointwise" in graph_code) == is_tuned
    (program,) = cpu_aot.build_programs([step_fn], state)
    state["x"].neg_()
    expected_state = {name: value.clone() for name, value in state.items()}
    step_fn(expected_state)
    program()
    torch.testing.assert_close(state, expected_state, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("mode", ["traced", "compiled"])
def test_cuda_builders_match_eager_on_cpu(mode, monkeypatch):
    """Runs all of each CUDA builder except graph capture and code generation, so it needs no GPU and no compiler."""
    monkeypatch.setattr(cuda_graph, "capture_program", lambda launch_fn: launch_fn)
    monkeypatch.setattr(cpu_aot, "build_programs", cuda_graph.build_programs)
    monkeypatch.setattr(cpu_interpreter, "build_programs", cuda_graph.capture_graphs)
    modules = []
    monkeypatch.setattr(private_api, "compile_artifact", lambda module, _: modules.append(module) or len(modules) - 1)
    monkeypatch.setattr(private_api, "load_artifact", modules.__getitem__)
    assert_runs_close(make_loop(*WORKLOADS["atari"], mode=mode), [make_loop(*WORKLOADS["atari"])])


@pytest.mark.compile
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_cached_gpu_kernels_are_loaded_without_tracing(device):
    scale = torch.tensor([1.0, 2, 3], device=device)

    def step_fn(state):
        state["nested"]["x"].add_(scale * state["y"])

    def build_state():
        with torch.device(device):
            return {"nested": {"x": torch.zeros(3)}, "unused": torch.zeros(1), "y": torch.tensor(2.0)}

    cuda_compile.compile_steps([step_fn], build_state(), "a step")
    state = build_state()
    (launch_fn,) = cuda_compile.compile_steps([lambda _: pytest.fail("traced again")], state, "a step")
    launch_fn()
    assert state["nested"]["x"].tolist() == [2, 4, 6]


def test_program_description_changes_only_with_what_programs_read():
    def describe(*overrides):
        return describe_programs(build_components(make_config(*overrides)))

    assert describe() == describe("seed=1", "steps=999", "algo.lr=0.5", "optimizer.beta1=0.5", "eval.episodes=3")
    others = [["algo.loss=huber"], ["network.activation=tanh"], ["env=acrobot"], ["algo.update_every=7"]]
    assert len({describe(), *(describe(*overrides) for overrides in others)}) == 1 + len(others)
    assert describe("algo=td", "policy=dqn_cartpole") is None
