"""The general decoder: MP3, phone and video containers, shorten SPHERE, and files whose header gives no length."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from pyspk.data.recording import BLOCK_VALUES, AudioError, Recording, check_length, scaled_to_int16
from pyspk.util.arrays import Array

# Formats that hold their audio themselves. Playlists and the like, which name other files or URLs, are not among them.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,ircam,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,qcp,rm,"
    "shn,sox,tta,voc,w64,wav,wv"
)
# Other formats' lengths are only FFmpeg's estimates.
_FORMATS_WITH_LENGTH = ("ape", "flac", "flv", "matroska", "mov", "mp3", "nistsphere", "tta", "wv")
# Streams that one can join at any byte, so that a tag or half a frame may lie between the frames.
_FORMATS_WITH_JUNK = ("mp3", "mpegts")
# Containers that time each packet. A player is silent where they have no sound.
_FORMATS_WITH_CLOCK = ("asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts")
# Broadcast streams may reset their clock. As in FFmpeg's own tools, a jump of this size is not a pause.
_FORMATS_WITH_RESETS, _RESET_SECONDS = ("mpeg", "mpegts"), 10
# Recorders' timestamps wander by a packet or two. A long step back is the start of a file that was appended.
_JITTER_SECONDS, _MAX_OVERLAP_SECONDS = 0.1, 1
_JUNK_PACKETS, _JUNK_SHARE = 3, 0.01
_MAX_MISSING_SECONDS = 0.25
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MATROSKA_OF_UNKNOWN_SIZE = (_MATROSKA_SEGMENT + b"\xff", _MATROSKA_SEGMENT + b"\x01" + b"\xff" * 7)
_FLAC_CHECKSUM = slice(18, 34)


class _Track:
    """One audio track of an open file."""

    def __init__(self, container: InputContainer, file: BinaryIO, number: int) -> None:
        if not container.streams.audio:
            raise AudioError("has no audio track")
        self._container, self._file, self._stream = container, file, container.streams.audio[number]
        if self._stream.codec_context is None:
            raise AudioError("its audio is in a coding that FFmpeg cannot decode. Convert it to WAV")
        self._format = container.format.name.partition(",")[0]
        self.promised_seconds = self._promised_seconds()

    def _promised_seconds(self) -> float:
        """The length that the header vouches for, or 0."""
        stream = self._stream
        if self._format == "caf":
            return stream.frames / (stream.rate or 1)
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        else:
            seconds = (self._container.duration or 0) / av.time_base
        return seconds if self._format in _FORMATS_WITH_LENGTH and not self._is_a_guess(seconds) else 0

    def _is_a_guess(self, seconds: float) -> bool:
        """An encoder that writes to a stream cannot go back to fill in the header."""
        if self._format == "mp3":  # FFmpeg then divides the size by the bit rate, so the two agree.
            promised_bytes = seconds * (self._stream.bit_rate or 0) / 8
            return promised_bytes < 1.01 * os.fstat(self._file.fileno()).st_size
        if self._format == "matroska":
            head = os.pread(self._file.fileno(), 256, 0)
            return any(mark in head for mark in _MATROSKA_OF_UNKNOWN_SIZE)
        return self._format == "flac" and not any((self._stream.codec_context.extradata or b"")[_FLAC_CHECKSUM])

    def frames(self) -> Iterator[av.AudioFrame]:
        packets = bad_packets = 0
        decoded_seconds = last_time = 0.0
        # A length that is not the track's own may be that of a longer video track.
        for packet in self._container.demux(*([self._stream] if self._stream.duration else [])):
            if packet.pts is not None and self.promised_seconds:
                last_time = max(last_time, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream.index != self._stream.index:
                continue
            packets += 1
            try:
                frames = self._stream.decode(packet)
            except av.InvalidDataError:
                if self._format not in _FORMATS_WITH_JUNK:
                    raise
                bad_packets += 1
                continue
            for frame in frames:
                decoded_seconds += frame.samples / frame.sample_rate
                yield frame
        if bad_packets > _JUNK_PACKETS + _JUNK_SHARE * packets:
            raise AudioError(f"corrupt: {bad_packets} of {packets} frames cannot be decoded")
        seconds = max(decoded_seconds, last_time)
        if seconds < self.promised_seconds - _MAX_MISSING_SECONDS:
            raise AudioError(f"truncated: {seconds:.1f} of {self.promised_seconds:.1f} seconds")

    def with_silences(self, frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame | float]:
        """The frames as a player times them, with the seconds of silence between them."""
        if self._format not in _FORMATS_WITH_CLOCK:
            yield from frames
            return
        longest_gap = _RESET_SECONDS if self._format in _FORMATS_WITH_RESETS else math.inf
        origin = clock = (self._container.start_time or 0) / av.time_base
        for frame in frames:
            gap = 0 if frame.time is None else frame.time - clock
            if not -_MAX_OVERLAP_SECONDS < gap < longest_gap:
                origin, clock = origin + gap, clock + gap
            elif gap < -_JITTER_SECONDS:  # The sound card ran faster than the clock.
                continue
            elif gap > _JITTER_SECONDS:
                check_length(clock + gap - origin)
                yield gap
                clock += gap
            yield frame
            clock += frame.samples / frame.sample_rate


def _form(part: av.AudioFrame | float) -> tuple[str, str, int] | None:
    return (part.format.name, part.layout.name, part.sample_rate) if isinstance(part, av.AudioFrame) else None


def _silence(samples: int, channels: int) -> Iterator[Array]:
    step = BLOCK_VALUES // channels
    return (np.zeros((min(step, samples - done), channels), np.float32) for done in range(0, samples, step))


def _as_floats(first: av.AudioFrame, parts: Iterator[Any]) -> Iterator[Array]:
    """(samples, channels) for each frame or silence. A rate or layout that changes on the way is changed back."""
    channels = len(first.layout.channels)
    for form, run in groupby(parts, _form):
        if form is None:
            yield from _silence(round(sum(run) * first.sample_rate), channels)
            continue
        converter = av.AudioResampler("flt", first.layout, first.sample_rate)
        for frame in chain(run, [None]):
            for converted in converter.resample(frame):
                values = np.frombuffer(converted.planes[0], np.float32, converted.samples * channels)  # type: ignore[call-overload]
                yield values.reshape(-1, channels)


def _blocks(parts: Iterator[Array]) -> Iterator[Array]:
    waiting, values = [], 0
    try:
        for part in parts:
            waiting.append(part)
            values += part.size
            if values >= BLOCK_VALUES:
                yield scaled_to_int16(np.concatenate(waiting))
                waiting, values = [], 0
    except av.FFmpegError as error:
        raise AudioError(f"truncated or corrupt ({error.strerror})") from None
    if values:
        yield scaled_to_int16(np.concatenate(waiting))


def decode(file: BinaryIO, stack: ExitStack, ignore_wav_size: bool = False, track_number: int = 0) -> Recording:
    """`stack` closes the decoder."""
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none", "ignore_length": str(int(ignore_wav_size))}
    file.seek(0)
    # FFmpeg goes by the suffix where it has one, so it gets the file without its name.
    nameless = stack.enter_context(open(file.fileno(), "rb", closefd=False))  # noqa: SIM115
    try:
        container = stack.enter_context(av.open(nameless, "r", container_options=options, metadata_errors="ignore"))
        track = _Track(container, file, track_number)
        check_length(track.promised_seconds)
        frames = track.frames()
        first = next(frames, None)
    except (av.FFmpegError, OSError):  # A corrupt header can ask for a seek that the system refuses.
        raise AudioError("empty, corrupt or not audio") from None
    if first is None:
        raise AudioError("holds no samples")
    blocks = _blocks(_as_floats(first, track.with_silences(chain([first], frames))))
    languages = ["" if stream.language == "und" else stream.language or "" for stream in container.streams.audio]
    language = languages.pop(track_number)
    return Recording(first.sample_rate, len(first.layout.channels), blocks, None, language, tuple(languages))
