#!/bin/sh
# A Gymnasium environment behind a proxy. It has no verdict, so `success` says what one is.
exec envrig run gymnasium:FrozenLake-v1 --policy random --tasks 5 \
  --option 'success=return>=1' --option 'kwargs={"render_mode": "ansi"}' \
  --option 'instructions=Reach G, and avoid each H. 0 is left, 1 down, 2 right and 3 up.'
