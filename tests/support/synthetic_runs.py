"""Writes run directories with known scores, without training."""

from functools import cache

from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.tensorboard_log import TensorBoardWriter
from tests.support.configs import make_config


@cache
def make_cached_config(overrides):
    return make_config("steps=100", "eval.every=50", *overrides.split())


def write_runs(directory, overrides, final_scores, status="finished", first_seed=0, tag="eval/return", **fields):
    """Write one run per entry of `final_scores`, whose evaluations rise linearly to it. None gives a diverged run.

    An entry may also be the pair of scores at steps 50 and 100. `fields` replace those of the summary.
    """
    config = make_cached_config(overrides)
    for seed, score in enumerate(final_scores, first_seed):
        run_directory, config_dict = RunDirectory(directory / str(seed)), config.model_dump() | {"seed": seed}
        scores = () if score is None else score if isinstance(score, tuple) else (score / 2, score)
        with run_directory.open_run(config_dict):
            metrics, writer = {}, TensorBoardWriter(run_directory.path, config_dict)
            for step, value in zip((50, 100), scores, strict=False):
                metrics = {tag: value}
                writer.add_scalars(step, metrics)
            writer.close(succeeded=True)
            summary = {"status": "diverged" if score is None else status, "metrics": metrics}
            run_directory.write_summary(summary | config.env.get_evaluation_metadata() | fields)
