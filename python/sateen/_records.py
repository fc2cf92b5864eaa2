"""Copies the extension's structs into dataclasses, which print, compare and pickle."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


def copy_record(cls: type[Record], source: object, **replaced: Any) -> Record:
    """Makes a `cls` from the attributes of `source` that have its fields' names."""
    values = {field.name: getattr(source, field.name) for field in dataclasses.fields(cls)}
    return cls(**(values | replaced))
