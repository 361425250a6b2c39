#!/usr/bin/env bash
# Packs the GPU checks with the libraries and the mpirun that they take from the build environment.
#
#   make_bundle.sh ARCHIVE MPIRUN FILE...
set -euo pipefail

archive=$1
prefix=$(dirname "$(dirname "$(readlink -f "$2")")")
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/lockstep-gpu-check
mkdir -p "$root"/{bin,lib,share,etc}

cp -L "$@" "$root"
cp -P "$prefix"/bin/{mpirun,prte,prted,prterun} "$root/bin"
cp -R "$prefix"/share/{openmpi,pmix,prte} "$root/share"
cp -R "$prefix/lib/pmix" "$root/lib"
ldd "$root"/{lockstep,on_gpu} "$root"/bin/* "$root"/lib/pmix/*.so |
  awk -v inside="$prefix/" 'index($3, inside) == 1 { print $3 }' | sort -u |
  while read -r library; do cp -Lf "$library" "$root/lib"; done
chmod -R u+w "$root"
"$prefix"/bin/*-conda-linux-gnu-strip --strip-unneeded "$root"/{lockstep,on_gpu} "$root"/lib/lib{stdc++,gcc_s}.so*
tar --sort=name --mtime=@0 --owner=0 --group=0 -C "$scratch" -czf "$archive" lockstep-gpu-check
