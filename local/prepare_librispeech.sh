#!/usr/bin/env bash
# Downloads LibriSpeech parts and makes a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" prepare-librispeech "$@"
