#!/usr/bin/env bash
# All 960 hours of LibriSpeech, on a GPU. See README.md.
# shellcheck disable=SC2034
set -eo pipefail
here=$(dirname -- "$0")
train_parts="train-clean-100 train-clean-360 train-other-500"
test_parts=test-clean
config=$here/conf/xvector.yaml
# shellcheck source=local/run_librispeech.sh
. "$here/../../local/run_librispeech.sh"
