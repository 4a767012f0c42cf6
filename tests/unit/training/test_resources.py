import pytest

from deepvfa.core import machine
from deepvfa.core.errors import InputError
from deepvfa.engine import cpu_aot
from deepvfa.training.components import build_components
from tests.support.configs import make_config


@pytest.mark.parametrize(
    ("overrides", "mode_with_compiler", "mode_without_compiler"),
    [
        ("steps=1000 num_envs=16", "eager", "eager"),
        ("steps=3000", "traced", "traced"),
        ("steps=500000", "compiled", "traced"),
        ("steps=3000 network.hidden=[512,512]", "eager", "eager"),
        ("steps=12000 network.hidden=[512,512]", "compiled", "eager"),
        ("steps=500000 compile=false", "eager", "eager"),
    ],
)
def test_compile_auto_selects_mode_by_call_count(
    overrides, mode_with_compiler, mode_without_compiler, monkeypatch, caplog
):
    components = build_components(make_config(*overrides.split()))
    monkeypatch.setattr(cpu_aot, "has_compiler", lambda: True)
    assert components.build_engine().mode == mode_with_compiler
    monkeypatch.setattr(cpu_aot, "has_compiler", lambda: False)
    assert components.build_engine().mode == mode_without_compiler
    assert ("No C++ compiler" in caplog.text) == (mode_with_compiler == "compiled")


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("algo=q_learning num_envs=65536", "num_envs"),
        ("algo.batch_size=65536", "algo.batch_size"),
        ("algo=td eval.states=65536", "eval.states"),
    ],
)
def test_activations_beyond_free_memory_raise_input_error(overrides, key, monkeypatch):
    """5^6 features of 4 bytes take 4.1 GB for 65,536 observations."""
    monkeypatch.setattr(machine, "get_free_memory_bytes", lambda: 3 * 10**9)
    with pytest.raises(InputError, match=f"activations of 65,536 observations.*; lower {key},"):
        build_components(make_config("network=fourier", "network.order=4", "env=acrobot", *overrides.split()))
