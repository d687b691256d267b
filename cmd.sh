# shellcheck shell=bash
# How the recipes run their parallel jobs. Leave it empty for this machine. For a cluster, name a Kaldi launcher that is
# on PATH, such as "queue.pl --mem 4G" or "slurm.pl".
export train_cmd=""
