"""The program behind `GraderProcesses`, which calls a user's grader on its main thread."""

import asyncio
import inspect
import os
import pickle
import sys

import cloudpickle

from envrig import Error
from envrig.errors import summarize
from envrig_common.plugins import load_module, origin


def main(where: str, name: str) -> None:
    # The grader may print, or read its input.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    grade = getattr(load_module(where), name)
    loop = asyncio.new_event_loop()
    reply = b""
    while True:
        replies.write(len(reply).to_bytes(8) + reply)
        replies.flush()
        if not (header := requests.read(8)):
            return
        request = requests.read(int.from_bytes(header))
        try:
            result = grade(*pickle.loads(request))
            if inspect.isawaitable(result):
                result = loop.run_until_complete(result)
            reply = cloudpickle.dumps(result)
        except BaseException as error:  # noqa: BLE001
            reply = pickle.dumps(Error(summarize(error) + origin(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
