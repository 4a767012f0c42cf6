import ast
import re
from pathlib import Path

import pytest

import deepvfa
from deepvfa.engine import private_api

PRIVATE_NAME_PATTERN = re.compile(
    r"^(torch|nn|unittest)\b[\w.]*(\._[a-zA-Z]|\.experimental|\.mock)|\._schema$|\._is_zerotensor$"
)


def iter_dotted_names(path):
    """Yield every attribute access and every imported name in the source file `path`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


@pytest.mark.slow  # imports Inductor
def test_feature_probe_detects_missing_interface(monkeypatch):
    monkeypatch.delattr("torch._inductor.mkldnn_ir.LinearUnary")
    assert not private_api.supports_onednn_matmul.__wrapped__()


@pytest.mark.slow
def test_only_private_api_module_uses_private_pytorch_interfaces():
    module_names = {
        path.name
        for path in Path(deepvfa.__file__).parent.rglob("*.py")
        if any(map(PRIVATE_NAME_PATTERN.search, iter_dotted_names(path)))
    }
    assert module_names == {"private_api.py"}
