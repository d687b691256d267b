"""Trial lists and score files."""

import hashlib
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np

from pyspk.data.audio import AUDIO_SUFFIXES
from pyspk.data.folder import as_id, utterance_id
from pyspk.kaldi.streams import as_file, open_output
from pyspk.scoring.columns import Codes, Columns
from pyspk.scoring.labels import LABEL_WORDS
from pyspk.util.arrays import Array, number_names
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import digest

_WRITE_BLOCK = 1 << 16


@dataclass
class Trials:
    """Trial i compares `enroll_ids[enroll[i]]` with `test_ids[test[i]]`. `is_target` is None without labels."""

    enroll_ids: Sequence[str]
    test_ids: Sequence[str]
    enroll: Array
    test: Array
    is_target: Array | None

    def __len__(self) -> int:
        return len(self.enroll)

    def pairs(self) -> list[tuple[str, str]]:
        """The enrolment id and the test id of each trial."""
        rows = zip(self.enroll.tolist(), self.test.tolist(), strict=True)
        return [(self.enroll_ids[enroll], self.test_ids[test]) for enroll, test in rows]

    def identity(self) -> str:
        """The same for lists of the same trials, in any order."""
        enroll_ids, enroll = number_names(list(self.enroll_ids))
        test_ids, test = number_names(list(self.test_ids))
        codes = 2 * (enroll[self.enroll] * len(test_ids) + test[self.test])
        if self.is_target is not None:
            codes += self.is_target
        return digest(enroll_ids, test_ids, hashlib.sha256(np.sort(codes).tobytes()).hexdigest())

    def labels(self, source: object = "the trial list") -> Array:
        if self.is_target is None:
            raise UserError(f"{source} has no labels, and evaluation needs them: add 'target' or 'nontarget' to each.")
        if self.is_target.all() or not self.is_target.any():
            kind = "target" if self.is_target.any() else "nontarget"
            raise UserError(f"{source} has only {kind} trials; error rates need both kinds.")
        return self.is_target

    def select(self, kept: Array) -> Self:
        enroll_used, enroll = np.unique(self.enroll[kept], return_inverse=True)
        test_used, test = np.unique(self.test[kept], return_inverse=True)
        enroll_ids, test_ids = [self.enroll_ids[i] for i in enroll_used], [self.test_ids[i] for i in test_used]
        return type(self)(enroll_ids, test_ids, enroll, test, None if self.is_target is None else self.is_target[kept])

    def among(self, known: Container[str]) -> Self:
        """The trials whose two ids are both known."""
        enroll, test = (np.array([key in known for key in ids]) for ids in (self.enroll_ids, self.test_ids))
        return self.select(enroll[self.enroll] & test[self.test])

    def _text_blocks(self, third: Array | None, third_format: str) -> Iterator[bytes]:
        enroll_ids, test_ids = np.array(self.enroll_ids, object), np.array(self.test_ids, object)
        for start in range(0, len(self), _WRITE_BLOCK):
            block = slice(start, start + _WRITE_BLOCK)
            columns = [enroll_ids[self.enroll[block]], test_ids[self.test[block]]]
            fields = np.column_stack(columns if third is None else [*columns, third[block].astype(object)])
            line = "%s %s\n" if third is None else f"%s %s {third_format}\n"
            yield (line * len(fields) % tuple(fields.ravel().tolist())).encode()

    def write(self, target: str | Path, scores: Array | None = None) -> None:
        """Write Kaldi's lines: `enrol test score` with scores, and otherwise `enrol test label`."""
        third = scores
        if scores is None and self.is_target is not None:
            third = np.array(["nontarget", "target"], object)[self.is_target.astype(np.int8)]
        with open_output(target) as file:
            file.writelines(self._text_blocks(third, "%s" if scores is None else "%.8g"))


def _label_column(columns: Columns, codes: list[Codes], chosen: str | None) -> int:
    unknown = {side: [name for name in codes[side].names if name.lower() not in LABEL_WORDS] for side in (0, 2)}
    if chosen is None and not unknown[0] and not unknown[2]:
        if all(name.isdigit() for name in codes[2].names):
            raise UserError(
                f"{columns.name}: both the first and the last column could be the label. "
                "Say which with --label-column first or --label-column last."
            )
        return 2
    if chosen is None:
        # Where neither column is all labels, the fault is in the one that is nearer to it.
        share = {s: np.isin(codes[s].codes(), [codes[s].names[n] for n in unknown[s]]).mean() for s in (0, 2)}
        side = 0 if share[0] < share[2] else 2
    else:
        side = 0 if chosen == "first" else 2
    if unknown[side]:
        row = int(np.argmax(codes[side].codes() == codes[side].names[unknown[side][0]]))
        raise columns.error_at(row, f"'{unknown[side][0]}' is not a label. Use target/nontarget, tgt/imp or 1/0.")
    return side


def read_trials(source: str | Path, label_column: str | None = None) -> Trials:
    """Read `a b label`, `label a b` or `a b` lines."""
    with as_file(source) as path:
        columns = Columns(path, (2, 3), "'enrol test label', 'label enrol test' or 'enrol test'", source)
        codes = [Codes() for _ in range(columns.width)]
        for block in columns.blocks():
            for column, values in zip(codes, block, strict=True):
                column.add(values)
        if not codes[0].names:
            raise UserError(f"{source} holds no trials.")
        is_target = None
        if columns.width == 3:
            labels = codes.pop(_label_column(columns, codes, label_column))
            is_target = np.array([LABEL_WORDS[name.lower()] for name in labels.names])[labels.codes()]
    return Trials(list(codes[0].names), list(codes[1].names), codes[0].codes(), codes[1].codes(), is_target)


def _spellings(name: str) -> Iterator[str]:
    """The ids that a trial's name may stand for, such as those of the path `id1/video/00001.wav`."""
    yield name
    path = PurePosixPath(name.replace("\\", "/"))
    if path.suffix.lower() in AUDIO_SUFFIXES:
        path = path.with_suffix("")
    yield str(path)
    for start in range(len(path.parts) - 1):
        speaker, *sessions, stem = path.parts[start:]
        yield utterance_id(speaker, sessions, stem)
        yield as_id(speaker, *sessions, stem)


def find_id(name: str, known: Container[str]) -> str | None:
    return next((spelling for spelling in _spellings(name) if spelling in known), None)


def match_ids(names: Sequence[str], known: Container[str], what: str) -> list[str]:
    """The known id of each name; a refusal if any has none."""
    found = [name if name in known else find_id(name, known) for name in names]
    if missing := [name for name, key in zip(names, found, strict=True) if key is None]:
        raise UserError(
            f"{len(missing)} of the {len(names)} ids in the trials have no {what}: {first_few(missing)}. "
            "Add them, or remove their trials."
        )
    return [key for key in found if key]


def _positions(names: Sequence[str], among: Mapping[str, int]) -> Array:
    return np.array([among.get(name if name in among else find_id(name, among) or "", -1) for name in names], np.int64)


def read_scores(source: str | Path, trials: Trials) -> Array:
    """The score of each trial, from `enrol test score` lines in any order."""
    enroll, test, blocks = Codes(), Codes(), list[Array]()
    with as_file(source) as path:
        columns = Columns(path, (3,), "'enrol test score'", source)
        for first, second, third in columns.blocks():
            enroll.add(first)
            test.add(second)
            try:
                values = np.fromiter(map(float, third), np.float64, len(third))
            except ValueError:
                values = np.array([_number_or_nan(text) for text in third])
            if not np.isfinite(values).all():
                row = int(np.argmin(np.isfinite(values)))
                problem = f"the score '{third[row]}' is not a finite number with a decimal point."
                raise columns.error_at(sum(map(len, blocks)) + row, problem)
            blocks.append(values)
        if not enroll.names:
            raise UserError(f"{source} holds no scores.")
        pairs = enroll.codes().astype(np.int64) * len(test.names) + test.codes()
        order = np.argsort(pairs, kind="stable")
        pairs, scores = pairs[order], np.concatenate(blocks)[order]
        if (clash := (pairs[1:] == pairs[:-1]) & ~np.isclose(scores[1:], scores[:-1], atol=1e-6)).any():
            raise columns.error_at(int(order[1:][clash].min()), "this pair already has another score. Keep one.")
    rows = _positions(trials.enroll_ids, enroll.names)[trials.enroll]
    cols = _positions(trials.test_ids, test.names)[trials.test]
    wanted = np.where((rows < 0) | (cols < 0), -1, rows * len(test.names) + cols)
    found = np.minimum(np.searchsorted(pairs, wanted), len(pairs) - 1)
    if len(missing := np.flatnonzero(pairs[found] != wanted)):
        shown = [f"'{trials.enroll_ids[trials.enroll[i]]} {trials.test_ids[trials.test[i]]}'" for i in missing[:4]]
        raise UserError(f"{source} has no score for {len(missing)} of {len(trials)} trials: {first_few(shown)}.")
    return scores[found]


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")
