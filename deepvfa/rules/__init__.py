"""Update rules: pure functions of tensors, in the notation of their papers.

In shapes, B is the batch size, A the number of actions and P the number of parameters.

    theta      the parameters [P]; w denotes the secondary weights of a gradient TD method
    phi, phi'  the gradients of v(s) and v(s') with respect to theta
    delta      the TD error. Every error is target minus estimate
    discount   gamma, or 0 where the episode terminated
    rho        the importance ratio pi(a|s) / b(a|s) of the target and behavior policies

An update direction is multiplied by the learning rate (the papers' step size) and added to the parameters.
"""

from deepvfa.rules.distributional import compute_categorical_target, compute_cross_entropy, compute_quantile_huber_loss
from deepvfa.rules.exploration import (
    compute_epsilon_greedy_probabilities,
    compute_uniform_probabilities,
    encode_one_hot,
    sample_categorical,
    sample_epsilon_greedy,
    select_greedy_action,
)
from deepvfa.rules.functional_gtd import gtd_directions
from deepvfa.rules.gradient_td import compute_gradient_td_terms, compute_gradient_td_update
from deepvfa.rules.least_squares import LinearSystem, apply_sherman_morrison_
from deepvfa.rules.losses import compute_huber_loss, compute_squared_loss
from deepvfa.rules.qrc import compute_qrc_lambda_update, compute_qrc_update
from deepvfa.rules.returns import compute_discounted_sums, compute_lambda_returns
from deepvfa.rules.running_stats import compute_reward_scale, init_running_stats, update_running_stats
from deepvfa.rules.schedules import compute_linear_schedule
from deepvfa.rules.td import (
    Backup,
    Directions,
    compute_greedy_value,
    compute_residual_gradient_update,
    compute_semi_gradient_update,
    gather_action_outputs,
    gather_action_values,
)
from deepvfa.rules.traces import compute_monte_carlo_update, compute_td_lambda_update, compute_true_online_td_update
from deepvfa.rules.trainable import Trainable

__all__ = [
    "Backup",
    "Directions",
    "LinearSystem",
    "Trainable",
    "apply_sherman_morrison_",
    "compute_categorical_target",
    "compute_cross_entropy",
    "compute_discounted_sums",
    "compute_epsilon_greedy_probabilities",
    "compute_gradient_td_terms",
    "compute_gradient_td_update",
    "compute_greedy_value",
    "compute_huber_loss",
    "compute_lambda_returns",
    "compute_linear_schedule",
    "compute_monte_carlo_update",
    "compute_qrc_lambda_update",
    "compute_qrc_update",
    "compute_quantile_huber_loss",
    "compute_residual_gradient_update",
    "compute_reward_scale",
    "compute_semi_gradient_update",
    "compute_squared_loss",
    "compute_td_lambda_update",
    "compute_true_online_td_update",
    "compute_uniform_probabilities",
    "encode_one_hot",
    "gather_action_outputs",
    "gather_action_values",
    "gtd_directions",
    "init_running_stats",
    "sample_categorical",
    "sample_epsilon_greedy",
    "select_greedy_action",
    "update_running_stats",
]
