#!/usr/bin/env bash
# Trains a speaker network. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" train-xvector "$@"
