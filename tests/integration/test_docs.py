"""The examples, commands and links in the README and in `docs/`."""

import re
import shlex

import pytest

from deepvfa.config.compose import compose_config
from deepvfa.config.schema import validate_config
from deepvfa.config.unused_keys import validate_settings
from tests.support import REPOSITORY_ROOT

PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PAGES = {path: path.read_text(encoding="utf-8") for path in PAGE_PATHS}
ALL_TEXT = "\n".join(PAGES.values()).replace("\\\n", "")  # joins the lines of a shell command
PYTHON_EXAMPLES = re.findall(r"```python\n(.*?)```", ALL_TEXT, re.DOTALL)
TRAIN_ARGUMENTS = [line for line in re.findall(r"^deepvfa train(.*)$", ALL_TEXT, re.MULTILINE) if " -" not in line]
SHORT_OVERRIDES_BY_COMMAND = {
    "train": ["steps=64", "eval.episodes=1", "eval.max_steps=20", "device=cpu"],
    "resume": ["steps=128"],
    "evaluate": ["eval.max_steps=20"],
}

assert PYTHON_EXAMPLES and TRAIN_ARGUMENTS


def list_anchors(page_path):
    headings = re.findall(r"^#+ (.*)$", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("source", PYTHON_EXAMPLES, ids=range(len(PYTHON_EXAMPLES)))
def test_python_example_runs(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(source, {})


@pytest.mark.slow
@pytest.mark.parametrize("arguments", TRAIN_ARGUMENTS)
def test_train_command_has_valid_config(arguments):
    config_dict, _, user_keys = compose_config(shlex.split(arguments, comments=True))
    validate_settings([validate_config(config_dict)], user_keys)


@pytest.mark.slow
@pytest.mark.parametrize("page_name", ["README.md", "docs/tutorial.md"])
def test_introductory_commands_run_with_short_overrides(page_name, run_cli):
    page_text = PAGES[REPOSITORY_ROOT / page_name]
    lines = re.findall(r"^deepvfa ((?:train|resume|report|evaluate|export).*)$", page_text, re.MULTILINE)
    assert lines
    for command, *arguments in (shlex.split(line, comments=True) for line in lines):
        overrides = SHORT_OVERRIDES_BY_COMMAND.get(command, [])
        if any(argument.startswith("experiment=") or "seed=" in argument for argument in arguments):
            overrides = [*overrides, "seed=0"]
        result = run_cli(command, *arguments, *overrides)
        assert result.code == 0, result.err


@pytest.mark.parametrize("page_path", PAGES, ids=lambda page_path: page_path.name)
def test_relative_links_resolve(page_path):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page_path]):
        target_path = page_path.parent / link if link else page_path
        assert target_path.exists(), link
        if anchor:
            assert anchor in list_anchors(target_path)
