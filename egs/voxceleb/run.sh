#!/usr/bin/env bash
# VoxCeleb 1 and 2, from your own copy. See README.md.
set -eo pipefail
here=$(dirname -- "$0")
root=$here/../..
work_dir=$here
config=$here/conf/xvector.yaml
vox1='' vox2='' trials='' musan='' rirs=''
forwarded=()
help_message="Usage: $0 --vox1 DIR [--vox2 DIR] --trials LIST [--musan DIR] [--rirs DIR] [--config conf/ecapa.yaml]
Other options go to the main run.sh."
# shellcheck source=utils/parse_options.sh
. "$root/utils/parse_options.sh"

if [ -n "$vox1$vox2$trials" ] || [ ! -f "$work_dir/data/test/trials" ]; then
  if [ -z "$vox1" ] || [ -z "$trials" ]; then
    echo "Error: --vox1 and --trials are needed. $help_message" >&2
    exit 1
  fi
  "$root/local/prepare_voxceleb.sh" --vox1 "$vox1" ${vox2:+--vox2 "$vox2"} --trials "$trials" "$work_dir/data"
fi

exec "$root/run.sh" --work-dir "$work_dir" --config "$config" \
  ${musan:+--set "augment.noise_dir=$musan"} ${rirs:+--set "augment.rir_dir=$rirs"} "${forwarded[@]}"
