"""Directories of nnet3 egs, as Kaldi's x-vector recipe lays them out."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pyspk.egs.config import BatchConfig, EgsConfig
from pyspk.egs.samplers import ChunkSampler
from pyspk.egs.store import Egs, Index
from pyspk.features.frontend import KALDI_RECIPE, Frontend
from pyspk.kaldi.nnet3_egs import decode_example, encode_example, scan_examples
from pyspk.kaldi.specifiers import WriteSpecifier
from pyspk.kaldi.tables import open_table
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import read_json, stat_digest, write_json, write_lines

log = logging.getLogger(__name__)
NOTE_NAME = "pyspk.json"
_DIAGNOSTIC_CHUNKS = 256
Example = tuple[int, int, int]  # Row, first frame, frames.


def archives(directory: Path, prefix: str = "egs") -> list[Path]:
    numbered = {int(m[1]): p for p in directory.iterdir() if (m := re.fullmatch(rf"{prefix}\.(\d+)\.ark", p.name))}
    return [numbered[number] for number in sorted(numbered)]


def noted_frontend(directory: Path) -> Frontend:
    """Egs without pyspk's note come from Kaldi's recipe."""
    note = directory / NOTE_NAME
    return Frontend.from_json(read_json(note)["frontend"]) if note.is_file() else KALDI_RECIPE


class ArkEgs(Egs):
    def __init__(self, paths: list[Path]) -> None:
        self._paths, keys, columns = paths, [], []
        for number, path in enumerate(paths):
            headers = list(scan_examples(path))
            keys += [header.key for header in headers]
            rows = [(number, h.offset, h.size, h.label, h.frames, h.dim) for h in headers]
            columns.append(np.array(rows, np.int64).reshape(-1, 6))
        self._archive, self._offset, self._size, labels, lengths, dims = np.concatenate(columns).T
        if not keys or dims.min() != dims.max():
            raise UserError(f"{paths[0].parent}: the archives are empty, or differ in their feature dimension.")
        note = read_json(path) if (path := paths[0].with_name(NOTE_NAME)).is_file() else {}
        self.index = Index.of_chunks(keys, labels, lengths, note.get("speakers"), note.get("recordings"))
        self.frontend = noted_frontend(paths[0].parent)
        self.dim, self.identity = int(dims[0]), stat_digest(path.resolve() for path in paths)

    def read_row(self, row: int, start: int, frames: int) -> Array:
        with self._paths[self._archive[row]].open("rb", buffering=0) as file:
            file.seek(self._offset[row])
            return decode_example(file.read(self._size[row]))[start : start + frames]


def _write_archive(egs: Egs, examples: Iterable[Example], stem: Path, final_dir: Path, counts: Array) -> None:
    """`stem` is in a temporary directory that will become `final_dir`."""
    index, archive, script = egs.index, stem.with_name(stem.name + ".ark"), []
    with open_table(WriteSpecifier(archive)) as writer:
        for row, start, frames in examples:
            label, number = int(index.speaker[row]), index.utterance[row]
            utterance = index.utterances[number] if index.utterances else f"chunk{number}"
            key = f"{utterance}-{index.position[row] + start}-{frames}-{label}"
            writer.write_record(key, encode_example(egs.read_row(row, start, frames), label, len(index.speakers)))
            script.append(f"{key} {final_dir.absolute() / archive.name}:{writer.entries[key].rpartition(':')[2]}")
            counts[label] += 1
    write_lines(stem.with_name(stem.name + ".scp"), script)


def _planned_archives(egs: Egs, config: EgsConfig) -> Iterable[list[Example]]:
    """Stored chunks are copied as they are; whole utterances are cut at random, at one length an archive."""
    index, rng = egs.index, np.random.default_rng(config.seed)
    if not egs.holds_utterances:
        for frames in np.unique(index.length).tolist():
            rows = rng.permutation(np.flatnonzero(index.length == frames))
            for part in np.array_split(rows, -(-len(rows) * frames // config.frames_per_archive)):
                yield [(row, 0, frames) for row in part.tolist()]
        return
    total = config.repeats * index.length.sum()
    count = max(int(np.ceil(total / config.frames_per_archive)), len(set(config.chunk_frames)))
    sampler = ChunkSampler(index, BatchConfig(chunk_frames=config.chunk_frames, chunk_lengths=count))
    for frames in np.resize(sampler.lengths, count).tolist():
        chunks = sampler.draw(rng, max(int(total / count / frames), 1), frames)
        yield [(row, start, frames) for row, start in zip(chunks.rows.tolist(), chunks.starts.tolist(), strict=True)]


def write_ark_dir(egs: Egs, directory: Path, final_dir: Path, config: EgsConfig) -> None:
    """Write what Kaldi's training script expects. The recordings in valid_egs stay out of egs."""
    if egs.is_waveform:
        raise UserError("ark egs hold features, but these egs hold audio.")
    index, rng = egs.index, np.random.default_rng(config.seed)
    held_out = _held_out_rows(index, rng) if egs.holds_utterances else np.zeros(len(index), bool)
    counts, total_frames, number = np.zeros(len(index.speakers), np.int64), 0, 0
    first: list[Example] = []
    valid: list[Example] = []
    for number, examples in enumerate(_planned_archives(egs, config), 1):
        kept = [example for example in examples if not held_out[example[0]]]
        if number == 1:
            first, valid = kept, [example for example in examples if held_out[example[0]]]
        _write_archive(egs, kept, directory / f"egs.{number}", final_dir, counts)
        total_frames += sum(frames for _, _, frames in kept)
    for name, examples in (("train_diagnostic_egs", first), ("valid_egs", valid)):
        if examples:
            _write_archive(egs, examples[:_DIAGNOSTIC_CHUNKS], directory / f"{name}.1", final_dir, counts.copy())
            write_lines(directory / f"{name}.scp", (directory / f"{name}.1.scp").read_text("utf-8").splitlines())
    write_lines(directory / "combine.scp", (directory / "train_diagnostic_egs.scp").read_text("utf-8").splitlines())
    write_lines(directory / "pdf2num", [" ".join(map(str, counts))])
    info = {"feat_dim": egs.dim, "num_archives": number, "num_frames": total_frames, "num_diagnostic_archives": 1}
    for name, value in (info | {"left_context": 0, "right_context": first[0][2]}).items():
        write_lines(directory / "info" / name, [str(value)])
    rows = zip(index.utterance.tolist(), index.recording.tolist(), strict=True) if index.utterances else ()
    note = {"speakers": index.speakers, "recordings": {index.utterances[own]: recording for own, recording in rows}}
    write_json(directory / NOTE_NAME, note | {"frontend": egs.frontend.as_json()})
    log.info("Wrote %d chunks in %d archives", counts.sum(), number)


def _held_out_rows(index: Index, rng: np.random.Generator) -> Array:
    """Up to a twentieth of the recordings, with all their copies, from speakers who have three or more."""
    recordings, first_rows = np.unique(index.recording, return_index=True)
    speakers = index.speaker[first_rows]
    spare = np.flatnonzero(np.bincount(speakers)[speakers] >= 3)
    shuffled = rng.permutation(spare)
    one_each = shuffled[np.sort(np.unique(speakers[shuffled], return_index=True)[1])]
    return np.isin(index.recording, recordings[one_each[: min(max(len(recordings) // 20, 1), 1000)]])
