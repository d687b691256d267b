"""Trial lists and score files."""

import hashlib
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from pyspk.data.audio import AUDIO_SUFFIXES
from pyspk.data.folder import as_id, utterance_id
from pyspk.data.spelling import spellings
from pyspk.kaldi.streams import as_file, open_output
from pyspk.trials.columns import Columns
from pyspk.trials.fields import Codes, Fields, as_strings, format_numbers
from pyspk.trials.labels import LABEL_WORDS
from pyspk.trials.layouts import IMPLIED_TITLES, SCORE_WIDTHS, TRIAL_WIDTHS, Layout, score_layout, titled_layout
from pyspk.trials.titles import is_number
from pyspk.util.arrays import Array, number_names
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import digest

_SCORE_LINE = "'enrol test score' or 'score enrol test', with or without a label,"
_WRITE_BLOCK = 1 << 13
_FILE_SUFFIXES = {*AUDIO_SUFFIXES, ".npy"}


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

    def ids(self) -> set[str]:
        return {*self.enroll_ids, *self.test_ids}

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

    def _text_blocks(self, scores: Array | None, others: Collection[Array] = ()) -> Iterator[bytes]:
        is_last = scores is None and self.is_target is None
        # Each line starts with the line feed of the one before it.
        firsts = np.array([f"\n{key} ".encode() for key in self.enroll_ids], object)
        seconds = np.array([(key if is_last else f"{key} ").encode() for key in self.test_ids], object)
        for start in range(0, len(self), _WRITE_BLOCK):
            block = slice(start, start + _WRITE_BLOCK)
            columns = [firsts.take(self.enroll[block]), seconds.take(self.test[block])]
            if scores is not None:
                columns.append(format_numbers(scores[block]))
                columns += [np.strings.add(b" ", format_numbers(values[block])) for values in others]
            elif self.is_target is not None:
                columns.append(np.where(self.is_target[block], b"target", b"nontarget"))
            fields = [b"\n"] * (len(columns) * len(columns[0]) + 1)
            for number, column in enumerate(columns):
                fields[number : -1 : len(columns)] = column.tolist()
            yield b"".join(fields)[1:]

    def as_bytes(self) -> bytes:
        return b"".join(self._text_blocks(None))

    def write(self, target: str | Path, scores: Array | None = None, others: Mapping[str, Array] | None = None) -> None:
        """Write Kaldi's lines: `enrol test score` with scores, and otherwise `enrol test label`.

        `others` are further columns (trials,) after the scores. With them, a header gives their titles.
        """
        with open_output(target) as file:
            if others:
                file.write(f"enroll test score {' '.join(others)}\n".encode())
            file.writelines(self._text_blocks(scores, others.values() if others else ()))


def _non_labels(column: Codes) -> list[str]:
    return [name for name in column.names if name.lower() not in LABEL_WORDS]


def _label_column(columns: Columns, codes: list[Codes], chosen: str | None) -> int:
    """Of three columns without titles."""
    if chosen is not None:
        return 0 if chosen == "first" else 2
    faults = {side: [codes[side].names[name] for name in _non_labels(codes[side])] for side in (0, 2)}
    if not faults[0] and not faults[2] and all(name.isdigit() for name in codes[2].names):
        raise UserError(
            f"{columns.name}: both the first and the last column could be the label. "
            "Say which with --label-column first or --label-column last."
        )
    # Where neither column is all labels, the fault is in the one that is nearer to it.
    return min((2, 0), key=lambda side: np.isin(codes[side].codes(), faults[side]).sum())


def _targets(columns: Columns, labels: Codes) -> Array:
    if unknown := _non_labels(labels):
        row = int(np.argmax(labels.codes() == labels.names[unknown[0]]))
        raise columns.error_at(row, f"'{unknown[0][:80]}' is not a label. Use target/nontarget, tgt/imp or 1/0.")
    return np.array([LABEL_WORDS[name.lower()] for name in labels.names])[labels.codes()]


def read_trials(source: str | Path, label_column: str | None = None) -> Trials:
    """Read `a b label`, `label a b` or `a b` lines, titled columns, or a score file that has labels."""
    with as_file(source) as path:
        columns = Columns(path, TRIAL_WIDTHS, "'enrol test label', 'label enrol test' or 'enrol test'", source)
        wanted = list(range(columns.width))
        if columns.titles or columns.width > 3:
            layout = titled_layout(columns) if columns.titles else score_layout(columns)
            wanted = [column for column in (layout.enroll, layout.test, layout.label) if column is not None]
        codes = [Codes() for _ in wanted]
        for block in columns.blocks(wanted):
            for column, values in zip(codes, block, strict=True):
                column.add(values)
        if not codes[0].names:
            raise UserError(f"{source} holds no trials.")
        is_target = None
        if len(codes) == 3:
            is_settled = columns.titles or columns.width > 3
            is_target = _targets(columns, codes.pop(2 if is_settled else _label_column(columns, codes, label_column)))
    return Trials(list(codes[0].names), list(codes[1].names), codes[0].codes(), codes[1].codes(), is_target)


def _path_parts(name: str) -> tuple[list[str], str]:
    """The folders and the stem of a name, and its suffix if that is a file's."""
    stem, dot, suffix = name.rpartition(".")
    if dot + suffix.lower() not in _FILE_SUFFIXES:
        stem, dot, suffix = name, "", ""
    return [part for part in stem.replace("\\", "/").split("/") if part not in ("", ".")], dot + suffix


def _forms(name: str) -> Iterator[str]:
    """The ids that a trial's name may stand for, such as those of the path `id1/video/00001.wav`. The fullest first."""
    yield name
    parts, suffix = _path_parts(name)
    if suffix:
        yield name.removesuffix(suffix)
    for start in range(len(parts)):
        *folders, stem = parts[start:]
        yield "/".join([*folders, stem + suffix])
        yield "/".join([*folders, stem])
        if folders:
            yield utterance_id(folders[0], folders[1:], stem)
            yield as_id(*folders, stem)


def find_id(name: str, known: Container[str]) -> str | None:
    forms = chain.from_iterable(map(_forms, [name] if name.isascii() else [name, *spellings(name)]))
    return next((form for form in forms if form in known), None)


def _find_ids(names: Sequence[str], known: Container[str]) -> list[str | None]:
    """Files of different folders must not become one by losing those folders."""
    found = [name if name in known else find_id(name, known) for name in names]
    first_names: dict[str, str] = {}
    for name, key in zip(names, found, strict=True):
        if key in (name, None) or len(_path_parts(name)[0]) < 2:
            continue
        other = first_names.setdefault(str(key), name)
        if any(
            a != b for a, b in zip(*(_path_parts(spellings(path)[0])[0][::-1] for path in (name, other)), strict=False)
        ):
            raise UserError(f"'{other}' and '{name}' would both be the id '{key}'. Use ids that keep their folders.")
    return found


def match_ids(names: Sequence[str], known: Container[str], what: str) -> list[str]:
    """The known id of each name; a refusal if any has none."""
    found = _find_ids(names, known)
    if missing := [name for name, key in zip(names, found, strict=True) if key is None]:
        raise UserError(
            f"{len(missing)} of the {len(names)} ids in the trials have no {what}: {first_few(missing)}. "
            "Add them, or remove their trials."
        )
    return [key for key in found if key]


def _positions(names: Sequence[str], among: Mapping[str, int]) -> Array:
    """Where each name is, or -1. Either side may be the one that spells it as a path."""
    found = _find_ids(names, among)
    if None in found:
        unmatched = {name for name, key in zip(names, found, strict=True) if key is None}
        spare = list(among.keys() - found)
        longer = dict(zip(_find_ids(spare, unmatched), spare, strict=True))
        found = [key or longer.get(name) for name, key in zip(names, found, strict=True)]
    return np.array([-1 if key is None else among[key] for key in found], np.int64)


def _layout_of_scores(columns: Columns, trials: Trials) -> Layout:
    if not columns.titles:
        enroll_ids, test_ids = set(trials.enroll_ids), set(trials.test_ids)
        return score_layout(columns, lambda enroll, test: enroll in enroll_ids and test in test_ids)
    if (layout := titled_layout(columns)).score is None:
        raise UserError(f"{columns.name}: its header does not say which column holds the scores. Title it 'score'.")
    return layout


def _numbers(texts: Fields, decimal_comma: bool) -> Array:
    """NaN for what is no number."""
    if decimal_comma:
        texts = [text.replace(",", ".") for text in as_strings(texts)]
    try:
        return np.fromiter(map(float, texts if isinstance(texts, list) else texts.tolist()), np.float64, len(texts))
    except ValueError:
        return np.array([float(text) if is_number(text) else np.nan for text in as_strings(texts)])


def read_scores(source: str | Path, trials: Trials) -> Array:
    """The score of each trial, from lines in any order."""
    with as_file(source) as path:
        columns = Columns(path, SCORE_WIDTHS, _SCORE_LINE, source)
        layout = _layout_of_scores(columns, trials)
        assert layout.score is not None
        return _values_of_trials(columns, layout, layout.score, trials)


def read_score_column(source: str | Path, trials: Trials, title: str) -> Array | None:
    """As `read_scores`, for another column of the file. None if it has no such column."""
    with as_file(source) as path:
        columns = Columns(path, SCORE_WIDTHS, _SCORE_LINE, source)
        titles = columns.titles or IMPLIED_TITLES.get(columns.width, [])
        if title not in titles:
            return None
        return _values_of_trials(columns, _layout_of_scores(columns, trials), titles.index(title), trials)


def _values_of_trials(columns: Columns, layout: Layout, column: int, trials: Trials) -> Array:
    enroll, test, blocks, source = Codes(), Codes(), list[Array](), columns.name
    for enroll_ids, test_ids, texts in columns.blocks([layout.enroll, layout.test, column]):
        enroll.add(enroll_ids)
        test.add(test_ids)
        values = _numbers(texts, decimal_comma=columns.delimiter == ";")
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            problem = f"'{as_strings(texts)[row][:80]}' is not a finite number with a decimal point."
            raise columns.error_at(sum(map(len, blocks)) + row, problem)
        blocks.append(values)
    if not enroll.names:
        raise UserError(f"{source} holds no scores.")
    pairs = enroll.codes().astype(np.int64) * len(test.names) + test.codes()
    order = np.argsort(pairs)
    pairs, scores = pairs[order], np.concatenate(blocks)[order]
    if (clash := (pairs[1:] == pairs[:-1]) & ~np.isclose(scores[1:], scores[:-1], atol=1e-6)).any():
        raise columns.error_at(
            int(np.maximum(order[1:], order[:-1])[clash].min()), "this pair already has another score. Keep one."
        )
    rows = _positions(trials.enroll_ids, enroll.names)[trials.enroll]
    cols = _positions(trials.test_ids, test.names)[trials.test]
    wanted = np.where((rows < 0) | (cols < 0), -1, rows * len(test.names) + cols)
    in_order, found = np.argsort(wanted), np.empty_like(wanted)  # Searching in order is ten times as fast.
    found[in_order] = np.minimum(np.searchsorted(pairs, wanted[in_order]), len(pairs) - 1)
    if len(missing := np.flatnonzero(pairs[found] != wanted)):
        shown = [f"'{trials.enroll_ids[trials.enroll[i]]} {trials.test_ids[trials.test[i]]}'" for i in missing[:4]]
        raise UserError(f"{source} has no score for {len(missing)} of {len(trials)} trials: {first_few(shown)}.")
    return scores[found]
