"""Turns methods into tools, with schemas from their signatures."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from envrig import SetupError, Tool
from envrig.errors import summarize

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "_envrig_tool"


@overload
def tool(method: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool | None = None) -> Callable[[F], F]: ...
def tool(
    method: F | None = None, /, *, name: str | None = None, read_only: bool | None = None
) -> F | Callable[[F], F]:
    """Offers a method of an `Environment` to the agent, as `@tool` or `@tool(name=...)`.

    The method's docstring describes the tool, and its annotations become the arguments' schema.
    To describe an argument, annotate it as `Annotated[int, pydantic.Field(description=...)]`.
    Arguments are checked strictly before the call, so "3" is no integer, and the agent is told what
    was wrong. The method returns text, an `Observation` or an `Outcome`.

    Args:
        method: The method, sync or async.
        name: What the agent calls it. By default the method's name.
        read_only: True if no call of it changes the environment, and False if one may.

    Returns:
        The method, unchanged.

    Raises:
        TypeError: The name was given without `name=`.
    """

    def mark(method: F) -> F:
        setattr(method, _MARK, (name or method.__name__, read_only))
        return method

    if isinstance(method, str):
        raise TypeError(f"to rename a tool, write @tool(name={method!r})")
    return mark if method is None else mark(method)


class UntitledSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, at a model's expense."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class DeclaredTool:
    """A `@tool` method, with its schema and the parser of its arguments."""

    def __init__(
        self, name: str, attribute: str, method: Callable[..., Any], read_only: bool | None
    ) -> None:
        self.attribute = attribute
        hints = typing.get_type_hints(method, include_extras=True)
        fields: dict[str, Any] = {}
        # Fields are numbered, since an argument named "json" or "copy" would clash with pydantic.
        self._names: list[str] = []
        for index, parameter in enumerate(list(inspect.signature(method).parameters.values())[1:]):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {parameter} cannot be passed by name")
            default = ... if parameter.default is parameter.empty else parameter.default
            hint = typing.Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)]  # type: ignore[valid-type]
            fields[f"field_{index}"] = hint, default
            self._names.append(parameter.name)
        # Strict, so that "03" cannot slip past a Contract that blocks 3.
        config = ConfigDict(extra="forbid", strict=True)
        model: type[BaseModel] = create_model(name, __config__=config, **fields)
        self._validate = model.__pydantic_validator__.validate_json
        parameters = model.model_json_schema(schema_generator=UntitledSchema)
        del parameters["title"]
        self.tool = Tool(name, inspect.getdoc(method) or "", parameters, read_only)

    def parse(self, args_json: str) -> dict[str, Any]:
        """The method's keyword arguments. Raises ValueError, with words for the agent."""
        try:
            values = self._validate(args_json or "{}")
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, e['loc']))[:80]}: {e['msg']}" for e in error.errors()[:5]
            )
            raise ValueError("; ".join(problems)) from None
        return dict(zip(self._names, vars(values).values(), strict=True))


@functools.cache
def declared_tools(cls: type) -> dict[str, DeclaredTool]:
    """A class's tools by name, in the order of their definition. An override stays a tool."""
    names = {
        attribute: getattr(member, _MARK)
        for base in reversed(cls.__mro__)
        for attribute, member in vars(base).items()
        if callable(member) and hasattr(member, _MARK)
    }
    tools: dict[str, DeclaredTool] = {}
    for attribute, (name, read_only) in names.items():
        if name in tools:
            raise SetupError(f"{cls.__name__} has two tools named {name!r}")
        try:
            tools[name] = DeclaredTool(name, attribute, getattr(cls, attribute), read_only)
        except (NameError, PydanticUserError, TypeError) as error:
            problem = summarize(error)[:200]
            raise SetupError(f"{cls.__name__}.{attribute} cannot be a tool: {problem}") from None
    return tools
