"""The host's work for a logging interval must not grow with the number of vectorized runs."""

import pytest
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepvfa.training.trainer import Trainer
from tests.support.job_batches import open_job_batch

HOST_READS = {Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__}
HOST_READS |= {Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.__index__}


class CallCounter(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.transfer_count = self.call_count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.call_count += 1
        self.transfer_count += func in HOST_READS
        return func(*args, **kwargs or {})


def count_calls_in_interval(overrides, run_count, directory):
    """Return the transfers to the host, and all PyTorch calls, in the second logging interval of a job batch."""
    short_run = ["steps=6", "log_every=2", "num_envs=1", "network.hidden=[2]", "compile=false", "eval.episodes=0"]
    counts = []
    with open_job_batch([*short_run, *overrides], run_count, directory) as run_specs:
        counter = CallCounter()

        def record_counts(step, *_):
            if step == 2:
                counter.__enter__()
            elif step == 4:
                counter.__exit__(None, None, None)
                counts.extend([counter.transfer_count, counter.call_count])

        trainer = Trainer(run_specs, record_counts)
        trainer.train_runs()
    assert not trainer.failures
    return counts


@pytest.mark.slow
def test_interval_makes_one_transfer_for_any_number_of_runs(tmp_path):
    overrides = ["algo.warmup_steps=0", "algo.update_every=1", "algo.replay_capacity=10", "algo.batch_size=2"]
    few, many = (count_calls_in_interval(overrides, count, tmp_path / str(count)) for count in (2, 64))
    assert few == many
    assert few[0] == 1
