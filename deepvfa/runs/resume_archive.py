"""The resume-STEP.zip format: a checkpoint, bulk storage and metadata, for an exact resume. See docs/runs.md."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
import zstandard
from torch import Tensor

from deepvfa.core.errors import InputError
from deepvfa.core.zip_utils import is_valid_zip
from deepvfa.runs.atomic_io import FORMAT_VERSION, open_atomic, validate_format_version
from deepvfa.runs.checkpoint import Checkpoint, EvaluationResult
from deepvfa.runs.directory import RunDirectory
from deepvfa.runs.tensorboard_log import EventFileSizes

# The previous archive is the fallback if the newest is corrupt, or if a job batch was killed while saving its runs.
MAX_ARCHIVES_TO_KEEP = 2
BLOCK_BYTES = 2**22
METADATA_ENTRY = "records.json"
CHECKPOINT_ENTRY = "checkpoint.pt"


@dataclass(frozen=True)
class ResumeMetadata:
    """A run's non-tensor state. The defaults describe a run that has not started.

    The field names are the keys of records.json: do not rename them.
    """

    batch: list[str] = field(default_factory=list)  # the directory names of the runs that were saved together
    storage: list[str] = field(default_factory=list)  # the state paths of the storage tensors in the archive
    whole: bool = False  # whether `storage` lists all of the run's storage tensors
    learns_after: int = 0  # the step until which updates are suspended to refill the replay buffer
    data: int | None = None  # the checksum of the run's inputs: dataset, MDP and fixed policies
    inputs: dict[str, str] = field(default_factory=dict)  # the checksum of each input file, by config key
    events: EventFileSizes | None = None  # resuming truncates the event files to these sizes
    metrics: dict[str, float] = field(default_factory=dict)  # the latest value of each TensorBoard tag
    recent: list[float] = field(default_factory=list)  # the returns of the most recent training episodes
    divergence: dict[str, float] = field(default_factory=dict)  # `DivergenceDetector.statistics`
    python_variables: str = ""  # `Agent.serialize_python_variables`
    evaluated_at: int = 0  # the step of the latest evaluation
    score: EvaluationResult | None = None  # the evaluation of the archive's checkpoint, if there was one
    best_merit: float = -math.inf  # the selection metric of best.pt; higher is better
    steps_per_second: float | None = None  # the mean throughput, in iterations for a full-batch method


@dataclass(frozen=True, order=True)
class ResumeArchive:
    """The archive file at `path`, saved at step `steps`. Instances sort by `steps`."""

    steps: int
    path: Path

    @classmethod
    def list_archives(cls, run_directory: RunDirectory) -> list["ResumeArchive"]:
        """Return the archives of `run_directory`, oldest first."""
        paths = run_directory.checkpoint_directory.glob("resume-*.zip")
        paths_by_step = {path.stem.removeprefix("resume-"): path for path in paths}
        return sorted(cls(int(steps), path) for steps, path in paths_by_step.items() if steps.isdecimal())

    @classmethod
    def write_archive(
        cls,
        run_directory: RunDirectory,
        steps: int,
        checkpoint_content: bytes,
        storage: Mapping[str, Tensor],
        metadata: ResumeMetadata,
    ) -> None:
        """Write an archive atomically, then delete all but the newest `MAX_ARCHIVES_TO_KEEP`."""
        path = run_directory.checkpoint_directory / f"resume-{steps}.zip"
        with open_atomic(path) as file, zipfile.ZipFile(file, "w") as zip_file:
            zip_file.writestr(METADATA_ENTRY, json.dumps({"format_version": FORMAT_VERSION} | vars(metadata)))
            zip_file.writestr(CHECKPOINT_ENTRY, checkpoint_content)
            compressor = zstandard.ZstdCompressor(level=1)
            for name, tensor in storage.items():
                entry = zip_file.open(f"{name}.zst", "w", force_zip64=True)
                with compressor.stream_writer(entry, size=tensor.nbytes) as stream:
                    for block in _iter_byte_blocks(tensor):
                        stream.write(block.numpy(force=True).data)
        for archive in cls.list_archives(run_directory)[:-MAX_ARCHIVES_TO_KEEP]:
            archive.path.unlink()

    def is_valid(self) -> bool:
        """Return whether the ZIP checksums match and every expected entry is present."""
        if not is_valid_zip(self.path):
            return False
        with zipfile.ZipFile(self.path) as zip_file:  # a corrupt central directory can hide the later entries
            entry_names = set(zip_file.namelist())
        return {METADATA_ENTRY, CHECKPOINT_ENTRY} <= entry_names and all(
            f"{name}.zst" in entry_names for name in self.load_metadata().storage
        )

    def load_metadata(self) -> ResumeMetadata:
        with zipfile.ZipFile(self.path) as zip_file:
            content = json.loads(zip_file.read(METADATA_ENTRY))
        validate_format_version(content.pop("format_version"), self.path)
        return ResumeMetadata(**content)

    def load_checkpoint(self) -> Checkpoint:
        with zipfile.ZipFile(self.path) as zip_file:
            return Checkpoint.from_file(io.BytesIO(zip_file.read(CHECKPOINT_ENTRY)), self.path)

    def restore_storage(self, storage: Mapping[str, Tensor]) -> None:
        """Decompress into the tensors of `storage`, in place. Elements beyond the saved length are unchanged."""
        with zipfile.ZipFile(self.path) as zip_file:
            for name, tensor in storage.items():
                with zstandard.ZstdDecompressor().stream_reader(zip_file.open(f"{name}.zst")) as stream:
                    for block in _iter_byte_blocks(tensor):
                        saved_block = torch.empty(len(block), dtype=torch.uint8)
                        byte_count = stream.readinto(saved_block.numpy().data)
                        # Skip all-zero blocks: writing them would commit pages that the OS has not yet allocated.
                        if saved_block[:byte_count].any() or block.any():
                            block[:byte_count].copy_(saved_block[:byte_count])
                    if stream.read(1):
                        raise InputError(
                            f"{name} in {self.path} exceeds the {tensor.nbytes:,} bytes that config.yaml allocates"
                        )


def _iter_byte_blocks(tensor: Tensor) -> Iterator[Tensor]:
    """Yield uint8 views of `tensor`, each of at most `BLOCK_BYTES`."""
    yield from tensor.view(-1).view(torch.uint8).split(BLOCK_BYTES)
