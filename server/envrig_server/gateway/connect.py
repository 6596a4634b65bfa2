"""The endpoint for HTTP and JSON: the unary calls of the Connect protocol.

A body is in protobuf's JSON mapping, or is `application/proto`. Keys may be spelled `episodeId` or
`episode_id`, and an unknown key is refused. The header `Connect-Timeout-Ms` bounds the wait for a
free slot.
"""

import base64
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from envrig import Fault, RequestError
from envrig.errors import suggest
from envrig.protocol import statuses
from envrig_server.gateway.caller import METHODS, ServiceCaller
from envrig_server.service.endpoints import wait_within

_JSON, _BINARY = "application/json", "application/proto"
_HTTP_STATUS = {
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 400,
    "INVALID_ARGUMENT": 400,
    "NOT_FOUND": 404,
    "OUT_OF_RANGE": 400,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAUTHENTICATED": 401,
    "UNAVAILABLE": 503,
    "UNIMPLEMENTED": 501,
}


async def serve(caller: ServiceCaller, message_bytes: int, http: Request) -> Response:
    name = http.path_params["method"]
    if name not in METHODS:
        message = f"there is no unary call {name[:80]!r}; {suggest(name, METHODS)}"
        raise RequestError("UNIMPLEMENTED", message)
    kind = http.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in (_JSON, _BINARY):
        refusal = RequestError("INVALID_ARGUMENT", f"send the header Content-Type: {_JSON}")
        return error_response(refusal, 415)
    if http.headers.get("content-encoding", "identity") != "identity":
        raise RequestError("UNIMPLEMENTED", "send the request without compression")
    request = message_factory.GetMessageClass(METHODS[name].input_type)()
    _parse(await read_body(http, message_bytes), kind, request)
    wait = _wait(http.headers.get("connect-timeout-ms"))
    response = await caller.call(request, wait, http.headers.get("traceparent", ""))
    if kind == _BINARY:
        return Response(response.SerializeToString(), media_type=kind)
    return JSONResponse(_mapped(response))


def error_response(error: Fault | RequestError, http_status: int | None = None) -> Response:
    status = statuses.encode_error(error)
    code = statuses.CODES[status.code].name
    body: dict[str, Any] = {"code": code.lower(), "message": status.message}
    if isinstance(error, Fault):
        fault = statuses.encode_fault(error)
        value = base64.b64encode(fault.SerializeToString()).decode().rstrip("=")
        detail = {"type": fault.DESCRIPTOR.full_name, "value": value, "debug": _mapped(fault)}
        body["details"] = [detail]
    headers = {"WWW-Authenticate": 'Basic realm="envrig"'} if code == "UNAUTHENTICATED" else None
    return JSONResponse(body, http_status or _HTTP_STATUS.get(code, 500), headers)


def _mapped(message: Any) -> dict[str, Any]:
    """The message as JSON with its defaults, without which a failure would lack `success`."""
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)


async def read_body(http: Request, most: int) -> bytes:
    body = bytearray()
    try:
        async for chunk in http.stream():
            body += chunk
            if len(body) > most:
                message = f"the request is over the limit message_bytes ({most})"
                raise RequestError("RESOURCE_EXHAUSTED", message)
    except ClientDisconnect:
        raise RequestError("INVALID_ARGUMENT", "the request was cut short") from None
    return bytes(body)


def _parse(body: bytes, kind: str, request: Any) -> None:
    """An unknown key is refused, since a misspelt `task` would silently become a draw."""
    try:
        if kind == _BINARY:
            request.ParseFromString(body)
        elif (text := body.decode("utf-8-sig").strip() or "{}").startswith("{"):
            json_format.Parse(text, request)
        else:
            raise ValueError("it is no JSON object")
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        message = f"the body is no {request.DESCRIPTOR.name}: {' '.join(str(error).split())}"
        raise RequestError("INVALID_ARGUMENT", message) from None


def _wait(milliseconds: str | None) -> float | None:
    if milliseconds is None:
        return None
    if not (milliseconds.isascii() and milliseconds.isdigit() and len(milliseconds) <= 10):
        raise RequestError("INVALID_ARGUMENT", "Connect-Timeout-Ms takes at most ten digits")
    return wait_within(int(milliseconds) / 1000)
