"""The sweep.json format. It lists every job of a sweep, so that resuming includes those that never started.

A field's name, or its alias where it has one, is the stored key: do not change it.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from deepvfa.core.errors import InputError
from deepvfa.runs.atomic_io import FORMAT_VERSION, read_json, write_json
from deepvfa.runs.migrations import migrate_config


@dataclass(frozen=True)
class JobRecord:
    """The stored form of a job."""

    directory_name: Annotated[str, Field(alias="folder")]  # the run directory, relative to the sweep directory
    label: str  # the overrides that distinguish it from the other jobs
    config: Annotated[dict[str, Any], AfterValidator(migrate_config)]  # migrated on reading, but not validated


@dataclass(frozen=True)
class JobBatchRecord:
    """The stored form of the jobs that one worker trains together."""

    jobs: list[JobRecord]
    # Multiplies the estimated benefit of compiling, because several runs and job batches use the compiled program.
    compile_gain_factor: Annotated[int, Field(alias="repeats")] = 1


@dataclass(frozen=True)
class SweepManifest:
    overrides: list[str]  # the sweep's Hydra task overrides
    slurm_job: str | None  # the ID of the Slurm job that launched the sweep
    workers: int  # hydra.launcher.workers
    batches: list[JobBatchRecord]

    @property
    def jobs(self) -> list[JobRecord]:
        return [job for job_batch in self.batches for job in job_batch.jobs]

    @staticmethod
    def get_path(sweep_directory: Path) -> Path:
        return sweep_directory / "sweep.json"

    @classmethod
    def from_directory(cls, sweep_directory: Path) -> "SweepManifest":
        path = cls.get_path(sweep_directory)
        try:
            manifest = _get_type_adapter().validate_python(read_json(path))
        except ValidationError as error:
            details = error.errors()[0]
            raise InputError(f"{path} is corrupt: {'.'.join(map(str, details['loc']))}: {details['msg']}") from None
        for job in manifest.jobs:
            validate_relative_path(job.directory_name)
        return manifest

    @classmethod
    def read_batches(cls, sweep_directory: Path) -> list[JobBatchRecord]:
        """Return the job batches in the manifest, or an empty list if `sweep_directory` has no manifest."""
        return cls.from_directory(sweep_directory).batches if cls.get_path(sweep_directory).exists() else []

    def write_manifest(self, sweep_directory: Path) -> None:
        content = _get_type_adapter().dump_python(self, by_alias=True)
        write_json(self.get_path(sweep_directory), {"format_version": FORMAT_VERSION} | content)


@cache
def _get_type_adapter() -> TypeAdapter[SweepManifest]:
    return TypeAdapter(SweepManifest)


def validate_relative_path(directory_name: str) -> None:
    """Raise `InputError` unless `directory_name` names a subdirectory of the sweep directory."""
    path = Path(directory_name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise InputError(
            f"the job directory is '{directory_name}', expected a relative path inside the sweep directory"
        )
