#!/bin/bash
python3 - > totals.json << 'END'
import collections, csv, json
totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    totals[row["city"]] += int(row["units"])
print(json.dumps(totals))
END
