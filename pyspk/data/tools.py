"""Fixing, combining, copying, subsetting and splitting data directories."""

import logging
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from pyspk.data.datadir import RECORDING_TABLES, SPEAKER_TABLES, TABLES, UTTERANCE_TABLES, DataDir, read_free_table
from pyspk.data.validation import check_agreement, speaker_order_problem
from pyspk.jobs.outputs import Outputs
from pyspk.kaldi.text_tables import Table
from pyspk.util.errors import UserError
from pyspk.util.text import numbered_lines

log = logging.getLogger(__name__)


def _extra_tables(path: Path, names: Iterable[str]) -> dict[str, Table]:
    """Those of `names` that the directory has, and that are not among Kaldi's usual tables."""
    for name in names:
        if Path(name).name != name:
            raise UserError(f"'{name}' must name a file in the data directory, without a folder.")
    return {name: read_free_table(path / name) for name in set(names) - {*TABLES, "spk2utt"} if (path / name).is_file()}


def read_checked(path: Path, extra_files: Collection[str] = ()) -> DataDir:
    data = DataDir.read(path)
    check_agreement(data)
    return DataDir(data.tables | _extra_tables(path, extra_files), path)


def _complete_utterances(data: DataDir) -> set[str]:
    """Those that every table has."""
    kept = set(data["utt2spk"])
    for name in sorted(data.tables, key=lambda name: name not in UTTERANCE_TABLES):
        if name in SPEAKER_TABLES:
            kept = {utterance for utterance in kept if data["utt2spk"][utterance] in data[name]}
        elif name in RECORDING_TABLES:
            kept = {utterance for utterance in kept if data.recording(utterance) in data[name]}
        else:
            kept &= data[name].keys()
        if not kept:
            raise UserError(f"{data.path}: {name} shares no utterance with the other tables. Nothing was changed.")
    return kept


def fix_data_dir(path: Path, utterance_files: Collection[str] = (), speaker_files: Collection[str] = ()) -> None:
    """Keep the utterances that every table has, and write the tables as Kaldi wants them. Originals go to .backup.

    The two lists name further files to sort and filter, whose first columns are utterances and speakers.
    """
    outputs = Outputs(path, "fix-data-dir", keep_earlier=True, aside="backup")
    with outputs.writing() as folder:
        data = DataDir.read(path, drop_repeats=True)
        fixed = data.subset(_complete_utterances(data))
        for names, kept in (
            (utterance_files, fixed["utt2spk"].keys()),
            (speaker_files, set(fixed["utt2spk"].values())),
        ):
            for name, table in _extra_tables(path, names).items():
                fixed.tables[name] = {key: value for key, value in table.items() if key in kept}
        fixed.write(folder)
        for name in outputs.record()["files"]:  # Files that only an earlier call was asked to fix stay as they are.
            if (path / name).is_file() and not (folder / name).exists():
                shutil.copyfile(path / name, folder / name)
    log.info("Kept %d of %d utterances", len(fixed["utt2spk"]), len(data["utt2spk"]))
    if problem := speaker_order_problem(fixed):
        log.warning(problem)


def combine(parts: Sequence[DataDir]) -> DataDir:
    """A table that only some parts have is left out, unless it can be filled in."""
    fillers = {"segments": lambda part, key: f"{key} 0 -1", "utt2uniq": DataDir.original}
    fillers["utt2session"] = lambda part, key: part.session(key) or part["utt2spk"][key]
    tables: dict[str, Table] = {}
    for name in dict.fromkeys(name for part in parts for name in part.tables):
        lacking = [part for part in parts if name not in part]
        if lacking and name not in fillers:
            log.warning("Left out %s, which %s lacks", name, lacking[0].path)
            continue
        tables[name] = {}
        for part in parts:
            table = part[name] if name in part else {key: fillers[name](part, key) for key in part.utterances()}
            for key, value in table.items():
                if tables[name].setdefault(key, value) != value:
                    raise UserError(
                        f"{part.path / name}: '{key}' is in an earlier directory too, with another value. "
                        "Rename one side with utils/copy_data_dir.sh --utt-prefix."
                    )
    if not {"wav.scp", "feats.scp"} & tables.keys():
        raise UserError("the directories have neither wav.scp nor feats.scp in common.")
    return DataDir(tables, parts[0].path)


def renamed(
    data: DataDir, utterance_affixes: tuple[str, str], speaker_affixes: tuple[str, str], speaker_first: bool = False
) -> DataDir:
    """Put a (prefix, suffix) on ids. utt2uniq ties each renamed utterance to its original."""
    speakers = {name: name.join(speaker_affixes) for name in data["utt2spk"].values()}
    utterances = {
        key: (speakers[speaker] + "-" if speaker_first else "") + key.join(utterance_affixes)
        for key, speaker in data["utt2spk"].items()
    }
    tables = dict(data.tables)
    tables["utt2spk"] = {key: speakers[speaker] for key, speaker in data["utt2spk"].items()}
    if any(old != new for old, new in utterances.items()):
        tables["utt2uniq"] = {key: data.original(key) for key in utterances}
    for name, table in tables.items():
        if not (name in RECORDING_TABLES and "segments" in data):
            names = speakers if name in SPEAKER_TABLES else utterances
            tables[name] = {names[key]: value for key, value in table.items()}
    return DataDir(tables, data.path)


def listed_ids(path: Path) -> set[str]:
    return {line.split(None, 1)[0] for _, line in numbered_lines(path)}


def _evenly(items: Sequence[str], count: int) -> list[str]:
    return list(items) if count >= len(items) else [items[i * len(items) // count] for i in range(count)]


def choose_utterances(data: DataDir, count: int, mode: str) -> list[str]:
    """`mode` is even, first, last, shortest, per-spk (`count` of each) or speakers (whole ones, `count` in all)."""
    utterances = data.utterances()
    if mode == "per-spk":
        return [utterance for own in data.spk2utt().values() for utterance in _evenly(own, count)]
    if count > len(utterances):
        raise UserError(f"{data.path} has {len(utterances)} utterances, fewer than the {count} asked for.")
    if mode == "speakers":
        groups, chosen = list(data.spk2utt().values()), list[str]()
        for group in np.random.default_rng(0).permutation(len(groups)):
            if len(chosen) < count:
                chosen += groups[group]
        return chosen
    if mode == "shortest":
        lengths = data["utt2num_frames" if "utt2num_frames" in data else "utt2dur"]
        utterances.sort(key=lambda utterance: float(lengths.get(utterance, "inf")))
    return {"even": _evenly(utterances, count), "last": utterances[-count:]}.get(mode, utterances[:count])


def balanced_parts(groups: Sequence[Sequence[str]], count: int) -> list[list[str]]:
    """Join consecutive groups into `count` parts of about equal size, none empty. Needs `count` groups or more."""
    ends = np.cumsum([len(group) for group in groups])
    cuts = [0]
    for part in range(1, count):
        ideal = int(np.searchsorted(ends, ends[-1] * part / count, side="right"))
        cuts.append(min(max(ideal, cuts[-1] + 1), len(groups) - (count - part)))
    bounds = zip(cuts, [*cuts[1:], len(groups)], strict=True)
    return [[key for group in groups[start:end] for key in group] for start, end in bounds]


def split_data_dir(path: Path, count: int, per_utterance: bool = False) -> None:
    """Write `splitN/1..N` (or `splitNutt/`), keeping each speaker in one part unless `per_utterance`."""
    data = read_checked(path)
    groups = [[key] for key in data.utterances()] if per_utterance else list(data.spk2utt().values())
    if count > len(groups):
        unit = "utterances" if per_utterance else "speakers (--per-utt splits speakers up)"
        raise UserError(f"{path} cannot be split in {count}: it has {len(groups)} {unit}.")
    name = f"split{count}utt" if per_utterance else f"split{count}"
    with Outputs(path / name, "split-data").writing() as target:
        for number, utterances in enumerate(balanced_parts(groups, count), 1):
            data.subset(utterances).write(target / str(number))
