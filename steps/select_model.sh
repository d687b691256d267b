#!/usr/bin/env bash
# Chooses the final model on the validation speakers. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" select-model "$@"
