#!/bin/sh
# A GEM game behind a proxy. It needs the extra gem.
printf '%s\n' '\boxed{5}' /verify | envrig play gem:game:GuessTheNumber-v0-easy
