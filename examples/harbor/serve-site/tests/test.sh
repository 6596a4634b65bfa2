#!/bin/bash
fetch='import urllib.request; print(urllib.request.urlopen("http://127.0.0.1:8000", timeout=10).read())'
if python3 -c "$fetch" | grep -q 'Open today'; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
