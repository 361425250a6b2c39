#!/usr/bin/env bash
# Packs the GPU checks with the libraries and the mpirun that they take from the build environment.
#
#   make_bundle.sh ARCHIVE RELOCATE MPIRUN FILE...
set -euo pipefail

archive=$1
relocate=$2
prefix=$(dirname "$(dirname "$(readlink -f "$3")")")
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/lockstep-gpu-check
mkdir -p "$root/bin"

cp -L "$@" "$root"
mv "$root"/{lockstep,on_gpu} "$root/bin"
"$relocate" "$root" "$prefix"
tar --sort=name --mtime=@0 --owner=0 --group=0 -C "$scratch" -czf "$archive" lockstep-gpu-check
