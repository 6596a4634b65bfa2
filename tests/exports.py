"""Reads a store as `export --chat` does, in this process."""

from collections import Counter

from envrig.v1 import admin_pb2 as admin
from envrig_server.store.chats import FORMATS, successes
from envrig_server.store.export import Selection
from envrig_server.store.reader import open_reader


def chats(store, form="openai", **filters):
    selection = Selection(admin.ListTrajectoriesRequest(**filters))
    with open_reader(store) as reader:
        found = successes(reader, selection, Counter())
        return [line for chat in found for line in FORMATS[form](chat)]
