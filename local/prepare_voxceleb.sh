#!/usr/bin/env bash
# Makes data directories from VoxCeleb 1 and 2. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" prepare-voxceleb "$@"
