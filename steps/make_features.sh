#!/usr/bin/env bash
# Stage 1: augmentation, features and VAD. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" make-features "$@"
