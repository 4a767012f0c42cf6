"""The updates of the GTD2, TDC, TDRC, Greedy-GQ and QRC agents, against reference values."""

import numpy as np
import pytest
import torch
from torch import nn

import deepvfa
from deepvfa import rules
from deepvfa.core.transition import Transition
from deepvfa.networks.mlp import MLP
from tests.support.agents import (
    POLICY_CASES,
    STREAM_INPUTS,
    STREAM_REFERENCE,
    make_control_agent,
    make_linear_stream_agent,
    make_prediction_agent,
    make_stream_batch,
    select_rows,
    update_sequentially,
)
from tests.support.reference import REFERENCE_VALUES, assert_matches, make_reference_batch

pytestmark = pytest.mark.usefixtures("float64")

NONLINEAR_REFERENCE = REFERENCE_VALUES["nonlinear_update"]
NONLINEAR_INPUTS = NONLINEAR_REFERENCE["inputs"]
CONTROL_REFERENCE = REFERENCE_VALUES["control_update"]
CONTROL_INPUTS = CONTROL_REFERENCE["inputs"]


def make_nonlinear_agent(algo, *overrides, network=lambda: MLP([2, 2, 1], "tanh")):
    if algo != "td":
        overrides = [*overrides, f"algo.secondary_lr={NONLINEAR_INPUTS['beta']}"]
    agent, state = make_prediction_agent(NONLINEAR_INPUTS, f"algo={algo}", *overrides, network=network)
    return agent, state | {name: torch.tensor(NONLINEAR_INPUTS[name]) for name in ("theta", "w")}


def make_nonlinear_batch(case):
    """Return all reference transitions with `rho` for "batch", or the first one without it for "single"."""
    if case == "batch":
        return make_reference_batch(NONLINEAR_INPUTS, rho="rho")
    return select_rows(make_reference_batch(NONLINEAR_INPUTS), [0])


@pytest.mark.parametrize("policy_case", POLICY_CASES)
@pytest.mark.parametrize("algo", ["gtd2", "tdc", "tdrc"])
def test_linear_gradient_td_matches_reference(algo, policy_case):
    agent, state = make_linear_stream_agent(f"algo={algo}", f"algo.secondary_lr={STREAM_INPUTS['beta']}")
    state["w"] = torch.tensor(STREAM_INPUTS["w0"])
    update_sequentially(agent, state, make_stream_batch(policy_case))
    assert_matches(state["theta"], STREAM_REFERENCE[policy_case][algo]["theta"])
    assert_matches(state["w"], STREAM_REFERENCE[policy_case][algo]["w"])


@pytest.mark.parametrize("case", ["single", "batch"])
@pytest.mark.parametrize("algo", ["td", "gtd2", "tdc"])
def test_nonlinear_update_matches_reference(algo, case):
    agent, state = make_nonlinear_agent(algo)
    agent.update_parameters(state, make_nonlinear_batch(case))
    assert_matches(state["theta"], NONLINEAR_REFERENCE[case][f"theta_{algo}"])
    assert_matches(state["w"], NONLINEAR_INPUTS["w"] if algo == "td" else NONLINEAR_REFERENCE[case]["w_new"])


@pytest.mark.parametrize("case", ["single", "batch"])
def test_tdc_update_terms_match_reference(case):
    agent, state = make_nonlinear_agent("tdc")
    backup, expected = agent.task.build_backup(state, make_nonlinear_batch(case)), NONLINEAR_REFERENCE[case]
    directions = rules.compute_gradient_td_update(backup, state["theta"], state["w"], "tdc")
    for name, actual in {"v": directions.value, "delta": directions.delta, "u": directions.u}.items():
        assert_matches(actual, expected[name])
    td, correction, h = rules.compute_gradient_td_terms(backup, state["theta"], state["w"])
    assert_matches(h, expected["h"])
    assert_matches(state["theta"] + NONLINEAR_INPUTS["alpha"] * td, expected["theta_td"])
    assert_matches(td - correction - h, directions.theta)
    if case == "single":
        assert_matches(td / expected["delta"], expected["phi"])
        assert_matches(h / (expected["delta"] - expected["u"]), expected["Hw"])


def test_radius_projection_applies_only_to_theta():
    agent, state = make_nonlinear_agent("tdc", f"algo.radius={NONLINEAR_INPUTS['radius']}")
    agent.update_parameters(state, make_nonlinear_batch("batch"))
    assert_matches(state["theta"], NONLINEAR_REFERENCE["batch"]["theta_tdc_projected"])
    assert_matches(state["w"], NONLINEAR_REFERENCE["batch"]["w_new"])


def test_gtd_metrics_match_reference():
    agent, state = make_nonlinear_agent("tdc")
    batch, expected = make_nonlinear_batch("single") | {"action": torch.tensor([0])}, NONLINEAR_REFERENCE["single"]
    agent.sampler.add_transition(state["memory"], {field: batch[field] for field in Transition._fields})
    td, tdc = (
        (np.array(expected[key]) - NONLINEAR_INPUTS["theta"]) / NONLINEAR_INPUTS["alpha"]
        for key in ("theta_td", "theta_tdc")
    )
    metrics, norm = agent.get_metrics(state) | agent.update_parameters(state, batch), np.linalg.norm
    assert_matches(metrics["gtd/w_norm"], norm(NONLINEAR_INPUTS["w"]))
    assert_matches(metrics["gtd/hessian_ratio"], norm(expected["h"]) / norm(td))
    assert_matches(metrics["gtd/correction_ratio"], norm(td - expected["h"] - tdc) / norm(td))
    assert_matches(metrics["gtd/mspbe_estimate"], 2 * expected["delta"] * expected["u"] - expected["u"] ** 2)


@pytest.mark.parametrize(("make_layer", "name"), [(lambda: nn.BatchNorm1d(4), "BatchNorm"), (nn.Dropout, "Dropout")])
def test_tdc_raises_input_error_for_unsupported_layer(make_layer, name):
    with pytest.raises(deepvfa.InputError, match=name):
        make_nonlinear_agent("tdc", network=lambda: nn.Sequential(nn.Linear(2, 4), make_layer(), nn.Linear(4, 1)))


@pytest.mark.parametrize(("algo", "secondary_key"), [("greedy_gq", "w"), ("qrc", "head")])
def test_gradient_control_update_matches_reference(algo, secondary_key):
    agent, state = make_control_agent(CONTROL_INPUTS, algo)
    state["w"].copy_(torch.tensor(CONTROL_INPUTS[secondary_key]))
    agent.update_parameters(state, make_reference_batch(CONTROL_INPUTS))
    assert_matches(state["theta"], CONTROL_REFERENCE[algo]["theta"])
    assert_matches(state["w"], CONTROL_REFERENCE[algo][secondary_key])


@pytest.mark.parametrize("algo", ["greedy_gq", "qrc"])
def test_gradient_control_update_equals_q_learning_when_w_is_zero(algo):
    agent, state = make_control_agent(CONTROL_INPUTS, algo)
    agent.update_parameters(state, make_reference_batch(CONTROL_INPUTS))
    assert_matches(state["theta"], CONTROL_REFERENCE["q_learning_theta"])
