#!/usr/bin/env bash
# An episode over HTTP and JSON. First: envrig up babyai
set -euo pipefail
url=${1:-http://127.0.0.1:7072}/envrig.v1.EnvironmentService
id=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')

call() { curl -sS --fail-with-body -H 'Content-Type: application/json' -d "$2" "$url/$1" && echo; }

call Reset '{"episodeId": "'"$id"'", "task": "GoToLocal/7"}'
call Step '{"episodeId": "'"$id"'", "sequence": 1,
            "action": {"tool": "act", "argsJson": "{\"command\": \"go forward\"}"}}'
call Verify '{"episodeId": "'"$id"'"}'
