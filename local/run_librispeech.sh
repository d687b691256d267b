# shellcheck shell=bash
# The body of the two LibriSpeech recipes, which set here, train_parts, test_parts and config, then source this.
# shellcheck disable=SC2154
root=$here/../..
work_dir=$here
corpus=$here/corpus
mirror=https://www.openslr.org/resources
checksums=
forwarded=()
help_message="Usage: $0 [--corpus DIR] [--mirror URL] [--checksums FILE] [--train-parts 'A B'] [--test-parts 'C']
Parts that the corpus directory lacks are downloaded. Other options go to the main run.sh."
# shellcheck source=utils/parse_options.sh
. "$root/utils/parse_options.sh"

prepare() {
  local parts
  read -ra parts <<<"$2"
  "$root/local/prepare_librispeech.sh" --mirror "$mirror" ${checksums:+--checksums "$checksums"} \
    "$corpus" "$work_dir/data/$1" "${parts[@]}"
}
prepare train "$train_parts"
prepare test "$test_parts"

exec "$root/run.sh" --work-dir "$work_dir" --config "$config" "${forwarded[@]}"
