#!/usr/bin/env bash
# VoxCeleb 1 and 2, from your own copy. See README.md.
# It prepares the corpus, and runs the main recipe with its own config.
# shellcheck disable=SC2034,SC2154
set -euo pipefail
HERE=$(dirname -- "$0")

corpus_options() {
  vox1=                    # DIR: your copy of VoxCeleb1
  vox2=                    # DIR: your copy of VoxCeleb2
  trials=()                # FILE: the O, E or H list; may be repeated; by default all three, from --vox1
  train_parts=             # PARTS: of 'vox1 vox2-dev vox2-test'; by default vox2-dev, or without --vox2, vox1
  musan=                   # DIR: sets augment.noise_dir
  rirs=                    # DIR: sets augment.rir_dir
  work_dir=$HERE           # DIR: where data/, exp/ and mfcc/ go; by default beside this script
  config=$HERE/conf/xvector.yaml # FILE: a YAML config
  train_data=              # DIR: train on this instead
  test_data=()             # DIR: test on this instead
}

prepare_corpus() {
  if [ -n "$vox1" ] && [ "${#trials[@]}" -eq 0 ]; then
    trials=("$vox1"/{veri_test2,list_test_all2,list_test_hard2}.txt)
    test_sets=(test test2 test3 "${test_sets[@]:3}")
  fi
  if [ -n "$vox1$vox2" ] || [ ! -f "$work_dir/data/test/trials" ]; then
    "$local/prepare_voxceleb.sh" ${vox1:+--vox1 "$vox1"} ${vox2:+--vox2 "$vox2"} "${trials[@]/#/--trials=}" \
      --train-parts "$train_parts" "$work_dir/data"
  fi
  train_data=${train_data:-$work_dir/data/train}
  test_data=("${test_data[@]:-$work_dir/data/test}")
  if [ -f "$work_dir/data/valid/utt2spk" ]; then
    valid_data=${valid_data:-$work_dir/data/valid}
  fi
  if [[ ${#test_data[@]} -gt 1 || ! ${test_data[0]} -ef $work_dir/data/test ]]; then
    # With other test data, the lists only keep their speakers out of training.
    trials=()
    test_sets=("${test_sets[@]:0:${#test_data[@]}}")
  fi
}

# shellcheck source=run.sh
. "$HERE/../../run.sh"
