#!/bin/bash
printf '%s\n' "$@" | sort | sed -n "$((($# + 1) / 2))p"
