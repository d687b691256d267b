"""The base of every section of a YAML config."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_serializer, model_validator

from pyspk.util.errors import UserError, nearest
from pyspk.util.layers import NOT_GIVEN, Layers, plain


@dataclass(frozen=True)
class Unread:
    """Dotted `keys` that have no effect, given the values of the keys `because_of`.

    `shareable` keys may arrive by a YAML alias, since the other section reads them.
    """

    keys: Collection[str]
    reason: str
    because_of: Collection[str] = ()
    shareable: bool = False


class Settings(BaseModel):
    """Typed, immutable settings that refuse unknown keys, and keys that would have no effect.

    A key that lost its effect through a later source, such as a base's `margin` under `--set loss.name=softmax`, is
    dropped instead. So are those of a stored record: version 0.1 wrote every key, and `record_keys` tell such a record.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    record_keys: ClassVar[Collection[str]] = ()

    def unread(self) -> Iterator[Unread]:
        """The keys that have no effect with these settings."""
        yield from ()

    @classmethod
    def known_keys(cls) -> Collection[str]:
        return cls.model_fields

    @classmethod
    def _is_section(cls, key: str) -> bool:
        kind = cls.model_fields[key].annotation if key in cls.model_fields else None
        return isinstance(kind, type) and issubclass(kind, Settings)

    @classmethod
    def _null_is_default(cls, key: str) -> bool:
        """Null takes a key back, unless it is a value of that key."""
        takes_null = key in cls.model_fields and type(None) in get_args(cls.model_fields[key].annotation)
        return not takes_null and not cls._is_section(key)

    @classmethod
    def _field_values(cls, given: Layers) -> dict[str, Any]:
        empty_sections = [key for key, value in given.items() if value is None and cls._is_section(key)]
        return dict(given) | {key: given.section(key) for key in empty_sections}

    @classmethod
    def _refuse_if_asked_for(cls, given: Layers, unread: Unread) -> None:
        switched_in = max((given.last_change(key)[0] for key in unread.because_of), default=NOT_GIVEN)
        for key in unread.keys:
            source = given.given_in(key)
            if source == NOT_GIVEN or source < switched_in or (unread.shareable and given.is_shared(key)):
                continue
            if not (cls.record_keys and all(mark in given.layers[source] for mark in cls.record_keys)):
                raise ValueError(f"'{key}' would have no effect: {unread.reason}. Remove it, or set it to null.")

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(values, dict):
            return validate(values)
        given = Layers([values])
        for key in given:
            if key not in cls.known_keys():
                raise ValueError(f"unknown key '{key}'. {nearest(str(key), cls.known_keys())}")
        taken_back = [key for key, value in given.items() if value is None and cls._null_is_default(key)]
        if blank := next(filter(given.is_blank, taken_back), None):
            raise ValueError(f"'{blank}' has no value. Give it one, or null for its default.")
        settings = validate(cls._field_values(given.without(taken_back)))
        dropped: list[str] = []
        for unread in settings.unread():
            cls._refuse_if_asked_for(given, unread)
            dropped += [key for key in unread.keys if given.given_in(key) != NOT_GIVEN]
        return validate(cls._field_values(given.without(taken_back + dropped))) if dropped else settings

    @model_serializer(mode="wrap")
    def _without_unread_keys(self, serialise: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        unread = [key for unread in self.unread() for key in unread.keys]
        return plain(Layers([serialise(self)]).without(unread))

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            place = [str(source), ".".join(map(str, problem["loc"]))]
            raise UserError(": ".join(filter(None, [*place, problem["msg"].removeprefix("Value error, ")]))) from None

    def as_json(self) -> dict[str, Any]:
        """Only the keys that have an effect."""
        return self.model_dump(mode="json")
