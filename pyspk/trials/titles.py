"""The header row of a trial or score list: telling it from a record, and finding columns by their titles."""

import re
from collections.abc import Sequence

from pyspk.trials.labels import LABEL_WORDS

_RECORDING = "(utt(erance)?|seg(ment)?|file(name)?|path|wav|audio|rec(ording)?|sample|id|key|name)"
_SPEAKER = "(spe?a?ke?r|spk)"


def _side(words: str, marks: str) -> list[str]:
    """A column of recordings goes before one of their speakers."""
    return [f"({words}){_RECORDING}*|{_RECORDING}+({marks})", f"({words}){_SPEAKER}(id)?|{_SPEAKER}(id)?({marks})"]


# For each role, the titles that mean it, the likeliest first. Case, spaces and punctuation do not count.
_TITLES = {
    "enroll": _side("enrol+(ment)?|model|ref(erence)?|left|first", "1|a"),
    "test": _side("test|segment|probe|query|right|second", "2|b"),
    "label": ["labels?|targettype|is(target|same)|same(speaker)?|(ground)?truth", "target|key|class"],
    "score": ["scores?", "llr|similarity|cosine(similarity|score)?|plda(score)?"],
}
_OTHER_TITLE = f"({_RECORDING}|{_SPEAKER}|trial)+"
_ANY_TITLE = re.compile("|".join([*(title for titles in _TITLES.values() for title in titles), _OTHER_TITLE]))
_MAX_TITLE_CHARACTERS = 40
_YES_OR_NO = ("1", "0", "true", "false")


def _letters(title: str) -> str:
    return re.sub(r"[\s_#.-]", "", title[:_MAX_TITLE_CHARACTERS].lower())


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_header(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the first row of a list holds titles. Both rows are given as their cells."""
    others = [cell for cell in first if not _ANY_TITLE.fullmatch(_letters(cell))]
    if len(first) - len(others) < 2 or any(is_number(cell) or cell.lower() in LABEL_WORDS for cell in others):
        return False
    has_label = any(cell.lower() in LABEL_WORDS for cell in first)
    answers_label = any(cell.lower() in _YES_OR_NO for cell in second)
    if len(first) == 3 and others and has_label and not answers_label:  # As in `anna left target`.
        return False
    if len(first) > 3 or not any(cell[-1].isdigit() for cell in first):
        return True
    # `utt1 utt2` may be a real trial. So may `utt1 utt2 target`, unless the next row answers that with a yes or no.
    if len(first) == 2 or others:
        return False
    return not has_label or answers_label


def titled_columns(titles: Sequence[str]) -> dict[str, list[int]]:
    """For each role that has any, the columns with its likeliest title."""
    found: dict[str, list[int]] = {}
    for role, patterns in _TITLES.items():
        for pattern in patterns:
            if columns := [number for number, title in enumerate(titles) if re.fullmatch(pattern, _letters(title))]:
                found.setdefault(role, columns)
    return found
