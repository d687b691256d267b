#!/usr/bin/env bash
# Adds utt2num_frames to a data directory. See --help.
exec "$(dirname -- "$0")/../../utils/pyspk" get-utt2num-frames "$@"
