#!/bin/bash
folder=$(find /app/keys -maxdepth 0 -perm 700 | wc -l)
key=$(find /app/keys/deploy -perm 400 | wc -l)
halves=(0 0.5 1)
echo "{\"reward\": ${halves[folder + key]}, \"folder\": $folder, \"key\": $key}" > /logs/verifier/reward.json
