"""The pydantic base class and the field types that stored results share."""

import inspect
import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, FailFast, Field

_Item = TypeVar("_Item")

NonNegativeCount = Annotated[int, Field(ge=0, lt=10**15)]
NonNegativeNumber = Annotated[float, Field(ge=0)]
Proportion = Annotated[float, Field(ge=0, le=1)]
# Validation stops at the first bad item, because listing every error of a malformed file can take gigabytes.
FailFastList = Annotated[list[_Item], FailFast()]
FailFastDict = Annotated[dict[str, _Item], FailFast()]

_ATTRIBUTES_HEADING = "\n\nAttributes:\n"
# One field in an `Attributes` section: its name, and a description that may continue on indented lines.
_ATTRIBUTE = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def add_field_descriptions(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Describe each field in a model's JSON Schema with its text from the docstring's `Attributes` section.

    This is a `json_schema_extra` hook. It lets one text serve `help()`, the API docs and the JSON Schema.
    """
    for model_class in reversed(model.__mro__):
        _, _, attributes = inspect.cleandoc(model_class.__doc__ or "").partition(_ATTRIBUTES_HEADING)
        for name, description in _ATTRIBUTE.findall(attributes):
            if name in schema["properties"]:
                schema["properties"][name]["description"] = " ".join(description.split())
    if "description" in schema:
        schema["description"] = schema["description"].partition(_ATTRIBUTES_HEADING)[0]


class StrictModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, json_schema_extra=add_field_descriptions
    )


def is_absent(value: object) -> bool:
    """Return whether a value is None or an empty dict.

    A field with `exclude_if=is_absent` is left out of the JSON file when it has such a value.
    """
    return value is None or value == {}
