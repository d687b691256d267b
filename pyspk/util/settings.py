"""The base of every section of a YAML config."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pyspk.util.errors import UserError, nearest


class Settings(BaseModel):
    """Typed, immutable settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {nearest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            place = [str(source), ".".join(map(str, problem["loc"]))]
            raise UserError(": ".join(filter(None, [*place, problem["msg"].removeprefix("Value error, ")]))) from None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
