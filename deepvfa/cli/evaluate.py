"""The output of `deepvfa evaluate`."""

from deepvfa.policy_api import PolicyEvaluation


def format_evaluation(evaluation: PolicyEvaluation) -> str:
    returns, interval = evaluation.returns, "  (95% interval {:.5g} to {:.5g})".format(*evaluation.interval)
    lines = [
        f"task      {evaluation.environment}",
        f"protocol  {evaluation.protocol}, epsilon {evaluation.epsilon:g}",
        f"mean      {evaluation.mean:.5g}{interval if len(returns) > 1 else ''}",
        f"episodes  {len(returns)}, from {returns.min():g} to {returns.max():g}",
    ]
    if evaluation.success_rate is not None:
        lines.append(f"success   {evaluation.success_rate:.1%}")
    if evaluation.human_normalized_score is not None:
        lines.append(f"human     {evaluation.human_normalized_score:.1%} (random play is 0%, human 100%)")
    return "\n".join([*lines, *(f"video     {path}" for path in evaluation.video_paths)])
