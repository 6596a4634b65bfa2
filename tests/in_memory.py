"""Servers for tests whose subject is not the wire, such as the rigger's.

They are the real ones, at real addresses. But an episode's calls from this process reach them
without gRPC, which is a third of what a replay costs. No token is asked for those calls, and their
stream never breaks: a test of either takes its servers from `support`.
"""

import contextlib
from types import SimpleNamespace
from unittest import mock

import support
from envrig.transport.streams import AioTransport
from envrig_server.service import listener
from envrig_server.service.calls import CallTasks
from envrig_server.service.exchange import Exchange

_listen_on_grpc, _exchange_over_grpc = listener.listening, AioTransport.exchange
_served = {}


def server(env, **settings):
    return _started(support.server(env, **settings))


def proxy(*backends, **settings):
    return _started(support.proxy(*backends, **settings))


@contextlib.asynccontextmanager
async def _started(starting):
    async with contextlib.AsyncExitStack() as running:
        with mock.patch.object(listener, "listening", _listen):
            site = await running.enter_async_context(starting)
        yield site


@contextlib.asynccontextmanager
async def _listen(episodes, sites, limits, *settings):
    calls = CallTasks()
    async with _listen_on_grpc(episodes, sites, limits, *settings) as (addresses, drain):
        for address, (_, services) in zip(addresses, sites, strict=True):
            _served[address] = services[listener.ENVIRONMENT], calls, limits
        try:
            yield addresses, drain
        finally:
            for address in addresses:
                del _served[address]
            await calls.cancel_all()


async def _exchange(transport, outbox, receive, opened):
    if transport.address not in _served:
        return await _exchange_over_grpc(transport, outbox, receive, opened)

    async def write(batch):
        receive(batch)

    opened()
    stream = SimpleNamespace(read=lambda: anext(outbox, None), write=write)
    return await Exchange(*_served[transport.address]).serve(stream)


AioTransport.exchange = _exchange
