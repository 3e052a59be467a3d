"""The query parameters that several routes share. Names go here, since a path cannot carry one such as `..`."""

from pydantic import BaseModel, Field


class Nothing(BaseModel):
    pass


class OneInstance(BaseModel):
    class_key: str = Field(alias="class")
    instance: str


class Paged(BaseModel):
    class_key: str | None = Field(None, alias="class")
    after: str | None = None
    limit: int = Field(50, ge=1, le=500)
