"""The records of a TensorBoard event file: each is a length, an `Event` message, and a checksum of both."""

import struct
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from deepvfa.core.errors import InputError

HEADER = struct.Struct("<QI")  # the length of the message, and the checksum of that length
FOOTER = struct.Struct("<I")  # the checksum of the message
STEP_FIELD_KEY = bytes([Event.STEP_FIELD_NUMBER << 3])
VALUE_BYTES = 4  # a scalar is stored as float32


def encode_event(**fields: Any) -> bytes:
    """Return the record of one `Event` with `fields`."""
    return _encode_record(Event(wall_time=time.time(), **fields).SerializeToString())


def encode_scalar_events(tags: Sequence[str], steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return N records as the rows of a uint8 array. Record i has `values[i]` [len(tags)] at `steps[i]`.

    The records are copies of one template, so only their checksums need a Python call each.
    """
    summaries = [Summary(value=[Summary.Value(tag=tag, simple_value=0)]) for tag in tags]
    summary = Summary(value=[summary.value[0] for summary in summaries])
    step_bytes = _encode_varints(steps)
    prefix = Event(wall_time=time.time(), summary=summary).SerializeToString()
    template = prefix + STEP_FIELD_KEY + bytes(step_bytes.shape[1])

    records = np.empty((len(steps), HEADER.size + len(template) + FOOTER.size), np.uint8)
    records[:, : -FOOTER.size] = np.frombuffer(_encode_header(len(template)) + template, np.uint8)
    messages = records[:, HEADER.size : -FOOTER.size]
    # The summary ends `prefix`, and each of its entries ends with its value.
    value_ends = len(prefix) - summary.ByteSize() + np.cumsum([entry.ByteSize() for entry in summaries])
    with np.errstate(over="ignore"):
        value_bytes = np.ascontiguousarray(values, "<f4").view(np.uint8)
    messages[:, (value_ends[:, None] + np.arange(-VALUE_BYTES, 0)).ravel()] = value_bytes
    messages[:, -step_bytes.shape[1] :] = step_bytes
    crcs = map(google_crc32c.value, messages.view(f"V{len(template)}")[:, 0].tolist())
    records[:, -FOOTER.size :] = _mask_crc(np.fromiter(crcs, np.int64)).astype("<u4")[:, None].view(np.uint8)
    return records


def iter_events(path: Path) -> Iterator[Event]:
    """Yield the events in `path`. Raise `InputError` on a corrupt record, which TensorBoard's loaders ignore."""
    content, offset = path.read_bytes(), 0
    while offset < len(content):
        start = offset + HEADER.size
        message = content[start : start + int.from_bytes(content[offset : offset + 8], "little")]
        if not content.startswith(record := _encode_record(message), offset):
            raise InputError(f"{path} is corrupt")
        yield Event.FromString(message)
        offset += len(record)


def _encode_record(message: bytes) -> bytes:
    return _encode_header(len(message)) + message + FOOTER.pack(_compute_checksum(message))


@cache
def _encode_header(message_length: int) -> bytes:
    return HEADER.pack(message_length, _compute_checksum(message_length.to_bytes(8, "little")))


def _encode_varints(integers: np.ndarray) -> np.ndarray:
    """Return Protocol Buffers varints [N, width] of the non-negative `integers` [N], padded to one width."""
    integers = integers.astype(np.int64)
    shifts = np.arange(0, int(integers.max(initial=1)).bit_length(), 7)
    groups = (integers[:, None] >> shifts) & 0x7F
    groups[:, :-1] |= 0x80  # marks that another byte follows
    return groups


def _compute_checksum(data: bytes) -> int:
    return _mask_crc(google_crc32c.value(data))


def _mask_crc(crc: Any) -> Any:
    """Return the checksum that the TFRecord format stores for `crc`, an int or an int64 array."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
