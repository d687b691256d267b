"""Registries of interchangeable parts, and the config sections that choose from them."""

import os
import pkgutil
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, ConfigDict

from pyspk.util.errors import UserError, nearest
from pyspk.util.layers import Layers
from pyspk.util.settings import Settings, Unread

TRUST_VARIABLE = "PYSPK_TRUST"
T = TypeVar("T")
AnyClass = TypeVar("AnyClass", bound=type)


def is_import_path(name: str) -> bool:
    return ":" in name


def _checked_import_path(name: str) -> str:
    if not is_import_path(name):
        raise ValueError(f"your own class is written 'package.module:Class', not '{name}'")
    return name


ImportPath = Annotated[str, AfterValidator(_checked_import_path)]


def check_trusted(import_path: str, user: str, trusted: Collection[str] = ()) -> None:
    """Stored files may come from untrusted sources, so code that they name runs only if the user has named it too."""
    if import_path not in (*trusted, *os.environ.get(TRUST_VARIABLE, "").split(",")):
        raise UserError(
            f"{user} {import_path!r}, and loading it would run that code. "
            f"If you trust it, set the environment variable {TRUST_VARIABLE} to that name."
        )


def import_class(import_path: str, base: type[T]) -> type[T]:
    try:
        found = pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import '{import_path}': {error}. Is its folder on PYTHONPATH?") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"'{import_path}' must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def build_own(import_path: str, base: type[T], /, *arguments: Any, **options: Any) -> T:
    kind = import_class(import_path, base)
    try:
        return kind(*arguments, **options)
    except TypeError as error:
        raise UserError(f"cannot build '{import_path}': {error}") from None


class Registry(Generic[T]):
    """Subclasses of `base` by name. A user's own class is named by its import path."""

    def __init__(self, what: str, base: type[T]) -> None:
        self.what, self._base = what, base
        self.entries: dict[str, type[T]] = {}

    def register(self, name: str) -> Callable[[AnyClass], AnyClass]:
        def add(entry: AnyClass) -> AnyClass:
            self.entries[name] = entry
            return entry

        return add

    def check(self, name: str) -> str:
        if name not in self.entries and not is_import_path(name):
            hint = nearest(name, [known for known in self.entries if not is_import_path(known)])
            raise ValueError(f"unknown {self.what} '{name}'. {hint} Your own is written 'package.module:Class'.")
        return name

    def named_by_user(self, name: str) -> type[T]:
        if self.check(name) not in self.entries:
            self.entries[name] = import_class(name, self._base)
        return self.entries[name]

    def named_by_file(self, name: str) -> type[T]:
        if self.check(name) not in self.entries:
            check_trusted(name, f"the stored settings use the {self.what}")
        return self.named_by_user(name)

    def name_of(self, entry: T) -> str:
        kind = type(entry)
        names = (name for name, known in self.entries.items() if known is kind)
        return next(names, f"{kind.__module__}:{kind.__qualname__}")


class Entry(Settings):
    """A part that a section can choose. Its fields are its keys, and `preset` has its defaults for the section's."""

    preset: ClassVar[dict[str, Any]] = {}


class Choice:
    """A key of a section that names an entry. `own` stands for every import path, so that none is imported yet.

    With `keys_carry_over`, a key that two entries share means the same in both, and survives a switch.
    """

    def __init__(self, registry: Registry[Any], own: type[Entry], keys_carry_over: bool = False) -> None:
        self.what, self._registry, self._own, self._keys_carry_over = registry.what, registry, own, keys_carry_over

    def entry(self, name: object) -> type[Entry]:
        return self._registry.entries.get(self._registry.check(str(name)), self._own)

    def all_keys(self) -> list[str]:
        entries = (*self._registry.entries.values(), self._own)
        return list(dict.fromkeys(key for entry in entries for key in entry.model_fields))

    def keys_that_lapse(self, old_name: object) -> Collection[str]:
        old = self._registry.entries.get(str(old_name), self._own)
        return () if self._keys_carry_over and old is not self._own else old.model_fields


class ChoosingSettings(Settings):
    """A section that holds the keys of its chosen entries beside its own."""

    model_config = ConfigDict(extra="allow")
    choices: ClassVar[dict[str, Choice]]

    @classmethod
    def known_keys(cls) -> Collection[str]:
        return [*cls.model_fields, *(key for choice in cls.choices.values() for key in choice.all_keys())]

    @classmethod
    def _field_values(cls, given: Layers) -> dict[str, Any]:
        values = super()._field_values(given)
        of_entries: dict[str, Any] = {}
        for name_key, choice in cls.choices.items():
            default = cls.model_fields[name_key].default
            switched_in, old_name = given.last_change(name_key, default)
            for key in choice.keys_that_lapse(old_name):
                if key in given and given.given_in(key) < switched_in:
                    del values[key]
            entry = choice.entry(values.get(name_key, default))
            values = entry.preset | values
            of_entries |= dict(entry.model_validate({key: values[key] for key in entry.model_fields if key in values}))
        return {key: value for key, value in values.items() if key in cls.model_fields} | of_entries

    def chosen(self, name_key: str) -> Any:
        """The entry that this key names, with its settings."""
        entry = self.choices[name_key].entry(getattr(self, name_key))
        values = self.model_extra or {}
        return entry.model_construct(**{key: values[key] for key in entry.model_fields if key in values})

    def unread(self) -> Iterator[Unread]:
        deciding = []  # An earlier entry's preset may make a later choice.
        for name_key, choice in self.choices.items():
            deciding.append(name_key)
            name = getattr(self, name_key)
            own = choice.entry(name).model_fields
            reason = f"the {choice.what} '{name}' takes {', '.join(own) or 'no keys'}"
            yield Unread([key for key in choice.all_keys() if key not in own], reason, list(deciding))
