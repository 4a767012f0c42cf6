import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from deepvfa.core.errors import InputError
from deepvfa.runs.event_records import encode_event, encode_scalar_events, iter_events


def list_points(events):
    return [(event.step, value.tag, value.simple_value) for event in events for value in event.summary.value]


@pytest.mark.parametrize("tags", [["a"], ["train/return", "info/größe"], [f"tag/{'x' * size}" for size in (5, 200, 9)]])
@pytest.mark.parametrize("max_step", [0, 127, 128, 2**14, 10**15])
def test_tensorboard_reads_bulk_encoded_events(tags, max_step, tmp_path):
    rng = np.random.default_rng(max_step)
    steps, values = np.array([0, *rng.integers(max_step + 1, size=8), max_step]), rng.normal(size=(10, len(tags)))
    values[0, 0], values[1, -1] = 0, np.inf
    path = tmp_path / "events"
    path.write_bytes(encode_scalar_events(tags, steps, values).tobytes())
    expected = [
        (step, tag, value)
        for step, row in zip(steps, values.astype(np.float32), strict=True)
        for tag, value in zip(tags, row, strict=True)
    ]
    assert list_points(LegacyEventFileLoader(str(path)).Load()) == expected
    assert list_points(iter_events(path)) == expected


def test_every_changed_byte_and_truncation_is_reported(tmp_path):
    path, record = tmp_path / "events", encode_event(step=7)
    for index in range(len(record)):
        changed_record = record[:index] + bytes([record[index] ^ 0x80]) + record[index + 1 :]
        for content in (changed_record, record + record[: max(1, index)]):
            path.write_bytes(content)
            with pytest.raises(InputError, match="corrupt"):
                list(iter_events(path))
