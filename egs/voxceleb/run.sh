#!/usr/bin/env bash
# VoxCeleb 1 and 2, from your own copy. See README.md.
# It prepares the corpus, and runs the main recipe with its own config.
# shellcheck disable=SC2034,SC2154
set -euo pipefail
HERE=$(dirname -- "$0")

corpus_options() {
  vox1=                    # DIR: your copy of VoxCeleb1
  vox2=                    # DIR: your copy of VoxCeleb2
  trials=()                # FILE: the O, E or H list; no speaker in it is trained on
  musan=                   # DIR: sets augment.noise_dir
  rirs=                    # DIR: sets augment.rir_dir
  work_dir=$HERE           # DIR: where data/, exp/ and mfcc/ go; by default beside this script
  config=$HERE/conf/xvector.yaml # FILE: a YAML config
  train_data=              # DIR: train on this instead
  test_data=()             # DIR: test on this instead
}

prepare_corpus() {
  if [ -n "$vox1$vox2" ] || [ ! -f "$work_dir/data/test/trials" ]; then
    "$local/prepare_voxceleb.sh" ${vox1:+--vox1 "$vox1"} ${vox2:+--vox2 "$vox2"} "${trials[@]/#/--trials=}" \
      "$work_dir/data"
  fi
  trials=()
  train_data=${train_data:-$work_dir/data/train}
  test_data=("${test_data[@]:-$work_dir/data/test}")
}

# shellcheck source=run.sh
. "$HERE/../../run.sh"
