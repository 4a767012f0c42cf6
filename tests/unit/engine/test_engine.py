import logging

import numpy as np
import pytest
import torch

from deepvfa.engine import Engine

HOST_READS = {
    "item": lambda x: x.sum().item(),
    "tolist": lambda x: sum(x.tolist()),
    "numpy": lambda x: float(x.numpy().sum()),
    "asarray": lambda x: float(np.asarray(x).sum()),
    "boolean_mask": lambda x: -2.0 * len(x[x < 0]),
}


@pytest.mark.parametrize("mode", ["traced", "compiled"])  # tracing fails first, so the compiler never runs
@pytest.mark.parametrize("read_on_host", HOST_READS.values(), ids=HOST_READS)
def test_engine_falls_back_to_eager_with_one_warning_when_step_reads_data(read_on_host, mode, caplog):
    def step_fn(state):
        state["x"].add_(read_on_host(state["x"]))

    engine, state = Engine(mode=mode), {"x": torch.ones(2)}
    with caplog.at_level(logging.WARNING):
        (program,) = engine.build_programs([step_fn], state)
    state["x"].fill_(-2)
    program()
    assert (engine.mode, state["x"].tolist()) == ("eager", [-6, -6])
    (message,) = caplog.messages
    assert (
        message.startswith(f"The step function cannot be {mode}, so the run continues in eager mode")
        and "\n" not in message
    )
