#!/usr/bin/env bash
# Adds the features and VAD decisions that a config asks for. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" make-features "$@"
