#!/bin/bash
check='import json; assert json.load(open("/data/totals.json")) == {"Oslo": 7, "Washington, DC": 2}'
if python3 -c "$check"; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
