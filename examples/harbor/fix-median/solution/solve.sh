#!/bin/bash
sed -i 's/sort/sort -n/' median.sh
