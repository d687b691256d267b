#!/usr/bin/env bash
# Five hours of LibriSpeech, on a CPU. See README.md.
# shellcheck disable=SC2034
set -eo pipefail
here=$(dirname -- "$0")
train_parts=train-clean-5
test_parts=dev-clean-2
config=$here/../../conf/cpu.yaml
# shellcheck source=local/run_librispeech.sh
. "$here/../../local/run_librispeech.sh"
