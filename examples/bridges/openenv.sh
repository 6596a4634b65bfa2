#!/bin/sh
# A running OpenEnv server behind a proxy, such as the one that `openenv init` writes.
exec envrig run "openenv:${1:-http://127.0.0.1:8000}" --policy random --tasks 3 \
  --option 'success=return>=1' --option max_steps=3
