import zipfile
from pathlib import Path

import pytest
import torch

import deepvfa
from tests.support.outputs import load_final_theta


class TouchOnUnpickle:
    """Creates the file `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return Path.touch, (self.marker_path,)


def test_load_does_not_run_pickled_code(tmp_path):
    marker_path = tmp_path / "marker"
    torch.save({"format": "deepvfa", "config": TouchOnUnpickle(marker_path)}, tmp_path / "untrusted.pt")
    with pytest.raises(deepvfa.InputError, match="pickled objects"):
        deepvfa.load(tmp_path / "untrusted.pt")
    assert not marker_path.exists()


@pytest.mark.slow
def test_load_raises_input_error_for_invalid_checkpoint(train_short_run, tmp_path):
    run = train_short_run()
    valid_path = run.path / "checkpoints" / "final.pt"
    content = valid_path.read_bytes()
    offset = content.index(load_final_theta(run).numpy().tobytes()) + 100
    (tmp_path / "truncated").write_bytes(content[:offset])
    (tmp_path / "flipped_bit").write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    torch.save(torch.load(valid_path) | {"format_version": 99}, tmp_path / "newer_format")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "state_dict")
    with zipfile.ZipFile(tmp_path / "zip_archive", "w") as archive:
        archive.writestr("data", "text")
    (tmp_path / "empty_directory").mkdir()
    expected_messages = {
        "truncated": "is corrupt",
        "flipped_bit": "is corrupt",
        "newer_format": "format_version=99.*install a newer deepvfa",
        "state_dict": "is not a deepvfa checkpoint",
        "zip_archive": "is not a deepvfa checkpoint",
        "empty_directory": "contains no checkpoint",
        "missing": "does not exist",
    }
    for name, message in expected_messages.items():
        with pytest.raises(deepvfa.InputError, match=message):
            deepvfa.load(tmp_path / name)
