#!/bin/bash
cut -d ' ' -f 2 service.log | grep -c ERROR > answer.txt
