#!/usr/bin/env bash
# All 960 hours of LibriSpeech, on a GPU. See README.md.
# It prepares the corpus, and runs the main recipe with its own config.
# shellcheck disable=SC2034,SC2154
set -euo pipefail
HERE=$(dirname -- "$0")

corpus_options() {
  corpus=$HERE/corpus      # DIR: where the parts are, or are downloaded to
  mirror=https://www.openslr.org/resources # URL: where to download from
  checksums=               # FILE: md5sum's output, to use instead of the published sums
  train_parts="train-clean-100 train-clean-360 train-other-500" # PARTS: separated by spaces
  test_parts=test-clean    # PARTS: likewise
  work_dir=$HERE           # DIR: where data/, exp/ and mfcc/ go; by default beside this script
  config=$HERE/conf/xvector.yaml # FILE: a YAML config
  train_data=              # DIR: train on this instead
  test_data=()             # DIR: test on this instead
}

prepare_corpus() {
  download=(--mirror "$mirror" ${checksums:+--checksums "$checksums"} "$corpus")
  read -ra parts <<<"$train_parts"
  "$local/prepare_librispeech.sh" "${download[@]}" "$work_dir/data/train" "${parts[@]}"
  read -ra parts <<<"$test_parts"
  "$local/prepare_librispeech.sh" "${download[@]}" "$work_dir/data/test" "${parts[@]}"
  train_data=${train_data:-$work_dir/data/train}
  test_data=("${test_data[@]:-$work_dir/data/test}")
}

# shellcheck source=run.sh
. "$HERE/../../run.sh"
