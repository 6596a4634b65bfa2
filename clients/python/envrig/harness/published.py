"""The JSON Schema of a file's format, for editors and for models."""

import ast
import inspect
import itertools
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema, NullableSchema, WithDefaultSchema

from envrig.harness.fields import Model
from envrig.harness.schema import HarnessSpec
from envrig.text.python_code import parse_module


class _PublishedSchema(GenerateJsonSchema):
    """Gives the published schema its names and its fields' descriptions."""

    def normalize_name(self, name: str) -> str:
        """Drops the "Spec" that tells some of these classes from the client's values."""
        return super().normalize_name(name.removesuffix("Spec"))

    def nullable_schema(self, schema: NullableSchema) -> JsonSchemaValue:
        """A field that is None here is left out of a file, and never null."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: WithDefaultSchema) -> JsonSchemaValue:
        published = super().default_schema(schema)
        return {key: value for key, value in published.items() if (key, value) != ("default", None)}

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        """Pydantic's `use_attribute_docstrings` would read the source at every import instead."""
        published, model = super().model_schema(schema), schema["cls"]
        for cls in reversed(model.__mro__[: model.__mro__.index(Model)]):
            (definition,) = parse_module(inspect.getsource(cls)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        key = model.model_fields[name].alias or name
                        published["properties"][key]["description"] = inspect.cleandoc(text)
        return published


def json_schema(model: type[Model] = HarnessSpec, title: str = "envrig harness") -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    schema = model.model_json_schema(schema_generator=_PublishedSchema)
    for name, definition in schema["$defs"].items():
        definition["title"] = name
    return {"$schema": dialect, **schema, "title": title}
