import pytest

import deepvfa


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("steps=10", "can only be extended"),
        ("algo.lr=1", "cannot change"),
        ("env=acrobot", "not a setting"),
        ("stps=1", "'steps'"),
    ],
)
def test_resume_rejects_override_that_changes_run(override, message, train_short_run):
    run = train_short_run("steps=20")
    with pytest.raises(deepvfa.InputError, match=message):
        deepvfa.resume(run.path, override)
    assert deepvfa.Run.from_directory(run.path) == run
