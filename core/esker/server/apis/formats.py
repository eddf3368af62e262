"""The shape that an answer must have, as each API asks for it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from .failures import FieldError


class NamedSchema(BaseModel):
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(NamedSchema):
    """Chat Completions nests the schema in `json_schema`. The other APIs do not."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def enforced(self) -> dict[str, Any] | None:
        schema = (self.json_schema or self).schema_
        if self.type == "json_schema" and schema is None:
            raise FieldError("schema", "The format is json_schema, but has no schema. Give one.")
        if self.type == "json_object" and not schema:
            return {"type": "object"}
        return None if self.type == "text" else schema
