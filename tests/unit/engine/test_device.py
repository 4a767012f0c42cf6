import pytest
import torch

import deepvfa


def test_cuda_device_raises_input_error_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(deepvfa.InputError, match="device=cuda, but PyTorch"):
        deepvfa.train(device="cuda")
