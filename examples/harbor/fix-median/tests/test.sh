#!/bin/bash
reward=1
[ "$(bash /app/median.sh 9 10 2)" = 9 ] || reward=0
[ "$(bash /app/median.sh 100 -3 20 5 7)" = 7 ] || reward=0
echo $reward > /logs/verifier/reward.txt
