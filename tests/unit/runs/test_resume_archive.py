import threading

import psutil
import pytest
import torch

from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.resume_archive import ResumeArchive, ResumeMetadata

pytestmark = pytest.mark.slow


def test_flipped_bit_invalidates_archive_or_restores_same_state(train_short_run):
    run = train_short_run("network.hidden=[2]", "algo.replay_capacity=8")
    (archive,) = ResumeArchive.list_archives(RunDirectory(run.path))
    content, storage_paths = archive.path.read_bytes(), archive.load_metadata().storage

    def restore_state():
        storage = {path: torch.zeros(128, dtype=torch.uint8) for path in storage_paths}
        archive.restore_storage(storage)
        return storage | archive.load_checkpoint().state

    expected_state = restore_state()
    # Every 97th byte, and every byte of the end of the file, which holds the central directory.
    for offset in [*range(0, len(content), 97), *range(len(content) - 700, len(content))]:
        archive.path.write_bytes(content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :])
        if archive.is_valid():
            torch.testing.assert_close(restore_state(), expected_state, atol=0, rtol=0)


def test_large_storage_is_saved_and_restored_without_copy(train_short_run):
    run_directory, process = RunDirectory(train_short_run().path), psutil.Process()
    frames, rss_samples, stop_event = torch.ones(2**28, dtype=torch.uint8), [], threading.Event()

    def sample_rss():
        while not stop_event.wait(0.002):
            rss_samples.append(process.memory_info().rss)

    initial_rss = process.memory_info().rss
    threading.Thread(target=sample_rss, daemon=True).start()
    checkpoint = ResumeArchive.list_archives(run_directory)[-1].load_checkpoint()
    ResumeArchive.write_archive(
        run_directory, checkpoint.steps, checkpoint.to_bytes(), {"frames": frames}, ResumeMetadata()
    )
    ResumeArchive.list_archives(run_directory)[-1].restore_storage({"frames": frames.zero_()})
    stop_event.set()
    assert frames.min() == 1
    assert max(rss_samples) - initial_rss < frames.nbytes / 4
