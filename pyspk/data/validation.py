"""Checks on a data directory: what pyspk needs, and what Kaldi needs on top."""

from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

from pyspk.data.datadir import RECORDING_TABLES, SPEAKER_TABLES, TABLES, DataDir, Segment, read_spk2utt
from pyspk.data.entries import check_programs, with_absolute_paths
from pyspk.kaldi.text_tables import read_table
from pyspk.util.errors import UserError, first_few

_FIX = "utils/fix_data_dir.sh"
# Steps leave out what they cannot process, so these tables may lack utterances without being wrong.
_MAY_BE_PARTIAL = ("feats.scp", "vad.scp", "utt2num_frames", "utt2dur", "reco2dur", "utt2uniq", "utt2session")


def expected_keys(data: DataDir, name: str) -> tuple[Collection[str], str]:
    """The keys that a table should have, and the table that says so."""
    if name in SPEAKER_TABLES:
        return set(data["utt2spk"].values()), "utt2spk"
    if name in RECORDING_TABLES and "segments" in data:
        return set(map(data.recording, data["segments"])), "segments"
    return data[data.utterance_table], data.utterance_table


def check_agreement(data: DataDir, strict: bool = False) -> None:
    """Refuse tables that disagree about which utterances there are."""
    if not data[data.utterance_table]:
        raise UserError(f"{data.path / data.utterance_table} is empty.")
    for name, table in data.tables.items():
        keys, source = expected_keys(data, name)
        missing = [key for key in keys if key not in table] if strict or name not in _MAY_BE_PARTIAL else []
        unused_is_fine = not strict and source == "segments" and name in RECORDING_TABLES
        extra = [] if unused_is_fine else [key for key in table if key not in keys]
        if missing or extra:
            ids, has, lacks = (missing, source, name) if missing else (extra, name, source)
            raise UserError(
                f"{data.path}: {len(ids)} ids are in {has} but not in {lacks}: {first_few(sorted(ids))}. "
                f"Add them, or drop them with {_FIX}."
            )
    for utterance, value in data.tables.get("segments", {}).items():
        try:
            Segment.parse(utterance, value)
        except UserError as error:
            raise UserError(f"{data.path}/{error}") from None


def speaker_order_problem(data: DataDir) -> str | None:
    """Why Kaldi's scripts would refuse these ids, if they would."""
    utt2spk = data["utt2spk"]
    for earlier, later in pairwise(sorted(utt2spk)):
        if utt2spk[earlier] > utt2spk[later]:
            return (
                f"{data.path / 'utt2spk'}: '{earlier}' sorts before '{later}', but its speaker '{utt2spk[earlier]}' "
                f"sorts after '{utt2spk[later]}'. pyspk runs on this; Kaldi needs both orders to agree. Rename "
                "utterances to SPEAKER-ID, with a hyphen, as utils/copy_data_dir.sh --speaker-first true does."
            )
    return None


def _check_kaldi_layout(path: Path, keys: Collection[str]) -> None:
    """pyspk reads through all of these; Kaldi does not."""
    raw = path.read_bytes()
    problems = {
        "begins with a byte-order mark": raw.startswith(b"\xef\xbb\xbf"),
        "has Windows line ends": b"\r" in raw,
        "does not end in a newline": not raw.endswith(b"\n"),
        "has blank lines": raw.count(b"\n") > len(keys),
        "has lines that begin with a space": raw[:1] in b" \t" or b"\n " in raw or b"\n\t" in raw,
        "is not sorted": any(earlier > later for earlier, later in pairwise(keys)),
        "is not separated by single spaces": path.name in ("utt2spk", "spk2utt")
        and any(gap in raw for gap in (b"\t", b"  ", b" \n", b"\xc2\xa0")),
    }
    for problem, found in problems.items():
        if found:
            raise UserError(f"{path} {problem}. pyspk can read it, but Kaldi cannot: run {_FIX}.")


def _check_values(data: DataDir) -> None:
    def positive(value: str) -> bool:
        try:
            return float(value) > 0
        except ValueError:
            return False

    rules = dict.fromkeys(("utt2dur", "reco2dur", "utt2num_frames"), (positive, "a positive number"))
    rules["spk2gender"] = (lambda value: value in ("m", "f"), "m or f")
    rules["wav.scp"] = (lambda value: not value.startswith("~"), "a path without '~', which Kaldi does not expand")
    for name, (holds, wanted) in rules.items():
        for key, value in data.tables.get(name, {}).items():
            if not holds(value):
                raise UserError(f"{data.path / name}: '{key}' has '{value}', which must be {wanted}.")


def validate_data_dir(
    path: Path, required: Collection[str] = (), path_root: Path = Path(), speaker_order: bool = True
) -> DataDir:
    """Refuse a directory that Kaldi would not take as it stands."""
    data = DataDir.read(path)
    for name in ("utt2spk", "spk2utt", *required):
        if not (path / name).is_file():
            remedy = f"Run {_FIX}." if name in ("utt2spk", "spk2utt") and "utt2spk" in data else "Add it."
            raise UserError(f"{path} has no {name}. {remedy}")
    if "wav.scp" not in data and "feats.scp" not in data:
        raise UserError(f"{path} has neither wav.scp nor feats.scp.")
    check_agreement(data, strict=True)
    _check_values(data)
    check_programs(data, path_root, tolerated_share=0)
    with_absolute_paths(data, path_root)
    for name in TABLES.keys() & data.tables.keys():
        _check_kaldi_layout(path / name, data[name])
        if name != "text" and read_table(path / name, TABLES[name]) != data[name]:
            raise UserError(f"{path / name} has an id in another Unicode spelling than other lines. Run {_FIX}.")
    _check_kaldi_layout(path / "spk2utt", read_table(path / "spk2utt"))
    if speaker_order and (problem := speaker_order_problem(data)):
        raise UserError(problem)
    implied = read_spk2utt(path / "spk2utt")
    if implied != data["utt2spk"] or (speaker_order and list(implied) != list(data["utt2spk"])):
        raise UserError(f"{path}: spk2utt and utt2spk disagree. Run {_FIX}.")
    return data
