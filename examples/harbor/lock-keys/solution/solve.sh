#!/bin/bash
chmod 700 keys
chmod 400 keys/deploy
