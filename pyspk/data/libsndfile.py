"""The quick decoder, for WAV, FLAC, Ogg and their kin.

libsndfile believes a header that gives too little, and reads a truncated file without complaint. Hence the checks here.
"""

import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import soundfile

from pyspk.data.recording import (
    BLOCK_VALUES,
    INT16_SCALE,
    MAX_FLOAT_PEAK,
    AudioError,
    Recording,
    check_length,
    check_rate,
    scaled_to_int16,
)
from pyspk.util.arrays import Array

# Given anything else, libsndfile looks for Macintosh resource forks in other files.
_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b".snd", b"NIST", b"fLaC", b"OggS")
_HEAD_BYTES = 1024
# Programs that cannot know a size write 0, or one of at least this.
_PLACEHOLDER_SIZE = 0x7F00_0000
_MAX_WAV_CHUNKS = 1000
_MAX_WAV_PADDING = 256
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_APPENDED_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_FLAC_CHECKSUM = slice(26, 42)
_OGG_HEADER_BYTES = 27
_OGG_FLAGS, _OGG_END_FLAG = 5, 4
_OGG_STREAM_NUMBER = slice(14, 18)
_MAX_OGG_PAGE_BYTES = 1 << 16
_SIZE_IN_LOG = re.compile(r"(?:SSND|[Dd]ata Size|[Rr]iff size|riff|RIFX) *: (\d+) \(should be (\d+)\)")
_SPHERE_SAMPLES = re.compile(rb"sample_count -i (\d{1,18})")


def _check_size(promised: int, present: int) -> None:
    if present < promised < _PLACEHOLDER_SIZE:
        raise AudioError(f"truncated: the header promises {promised} bytes, the file has {present}")


def _seek_wav_samples(file: BinaryIO) -> int | None:
    """Go to the samples, and return the size that the header gives them."""
    file.seek(12)
    for _ in range(_MAX_WAV_CHUNKS):
        if len(header := file.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        if name == b"data":
            return size
        file.seek(size + size % 2, os.SEEK_CUR)
    return None


def _starts_metadata(following: bytes, present: int) -> bool:
    is_chunk = _CHUNK_NAME.match(following) and 8 + int.from_bytes(following[4:8], "little") <= present
    return bool(is_chunk) or following.startswith(_APPENDED_TAGS)


def wav_outruns_its_header(file: BinaryIO, from_command: bool) -> bool:
    """Whether this is a WAV file whose samples go on beyond the stated size. Refuses one that ends before it."""
    file.seek(0)
    if file.read(4) != b"RIFF" or (size := _seek_wav_samples(file)) is None:
        return False
    present = os.fstat(file.fileno()).st_size - file.tell()
    if not from_command:  # A command that succeeded has written everything, whatever it guessed at first.
        _check_size(size, present)
    if present - size <= (_MAX_WAV_PADDING if size else 0):
        return False
    file.seek(size, os.SEEK_CUR)
    following = file.read(9)
    if b"RIFF" in following[:5]:
        raise AudioError("holds several WAV files, one after another. Join them with an audio program")
    # Not every program pads an odd size.
    return not any(_starts_metadata(following[padding:], present - size) for padding in {0, size % 2})


def _last_ogg_page(file: BinaryIO) -> bytes:
    """A recorder may leave the last page unmarked, but it does not stop within one."""
    file.seek(max(0, os.fstat(file.fileno()).st_size - 2 * _MAX_OGG_PAGE_BYTES))
    tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) >= _OGG_HEADER_BYTES:
        table_end = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
        if len(page) >= table_end + sum(page[_OGG_HEADER_BYTES:table_end]):
            return page
    raise AudioError("truncated: the last Ogg page is incomplete")


def _can_read_to_the_end(file: BinaryIO, head: bytes) -> bool:
    if head.startswith(b"fLaC"):  # An encoder that could not go back for the checksum has only guessed the length.
        return any(head[_FLAC_CHECKSUM])
    if head.startswith(b"OggS"):  # It reads only the first of several streams, and needs its end to be marked.
        page = _last_ogg_page(file)
        return page[_OGG_STREAM_NUMBER] == head[_OGG_STREAM_NUMBER] and bool(page[_OGG_FLAGS] & _OGG_END_FLAG)
    return head.startswith(_SIGNATURES)


def _check_is_whole(sound: soundfile.SoundFile, head: bytes) -> None:
    """For the formats whose length libsndfile takes from the size of the file."""
    if sound.format == "NIST":
        if (promised := _SPHERE_SAMPLES.search(head)) and sound.frames < int(promised[1]):
            raise AudioError(f"truncated: {sound.frames} of {int(promised[1])} samples")
    elif not head.startswith((b"RIFF", b"fLaC", b"OggS")):
        for promised, present in _SIZE_IN_LOG.findall(sound.extra_info):
            _check_size(int(promised), int(present))


def _read(sound: soundfile.SoundFile, dtype: str) -> Iterator[Array]:
    samples = 0
    try:
        while len(block := sound.read(BLOCK_VALUES // sound.channels, dtype, always_2d=True)):
            samples += len(block)
            yield block
    except soundfile.LibsndfileError as error:
        raise AudioError(f"truncated or corrupt ({error.error_string})") from None
    if samples < sound.frames:
        raise AudioError(f"truncated: {samples} of {sound.frames} samples")


def _full_scale_of_floats(sound: soundfile.SoundFile) -> int:
    """Programs that work on the int16 scale often save it as it is. One loud bang does not show that."""
    peak = energy = 0.0
    for block in _read(sound, "float64"):
        peak = max(peak, np.abs(block).max())
        energy += np.vdot(block, block)
    sound.seek(0)
    level = math.sqrt(energy / max(sound.frames * sound.channels, 1))
    return INT16_SCALE if peak > MAX_FLOAT_PEAK and level > 1 else 1


def _blocks(sound: soundfile.SoundFile) -> Iterator[Array]:
    if sound.subtype == "PCM_16":  # Reading these as they are stored is several times faster.
        yield from (block.astype(np.float32) for block in _read(sound, "int16"))
    else:
        full_scale = _full_scale_of_floats(sound) if sound.subtype in ("FLOAT", "DOUBLE") else 1
        yield from (scaled_to_int16(block, full_scale) for block in _read(sound, "float32"))


def decode(file: BinaryIO, stack: ExitStack, from_command: bool) -> Recording | None:
    """None if the file is one for FFmpeg. `stack` closes the decoder."""
    head = os.pread(file.fileno(), _HEAD_BYTES, 0)
    if not _can_read_to_the_end(file, head):
        return None
    file.seek(0)
    try:
        # A descriptor has no suffix to go by. libsndfile closes it even if it fails, so it gets its own.
        sound = stack.enter_context(soundfile.SoundFile(os.dup(file.fileno())))
    except soundfile.LibsndfileError:
        return None
    if sound.subtype.startswith("MPEG"):  # It would stop at an estimate of the length.
        return None
    check_rate(sound.samplerate)
    check_length(sound.frames / sound.samplerate)
    if not from_command:
        _check_is_whole(sound, head)
    return Recording(sound.samplerate, sound.channels, _blocks(sound), sound.frames or None)
