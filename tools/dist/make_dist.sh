#!/usr/bin/env bash
# Packs the program, the libraries, the public headers, the CMake package and the manual.
#
#   make_dist.sh ARCHIVE RELOCATE MPIRUN FILE...
set -euo pipefail

archive=$1
relocate=$2
prefix=$(dirname "$(dirname "$(readlink -f "$3")")")
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/lockstep

for file in "$@"; do
  case $file in
    *.h) install -D -m 644 "$file" "$root/include/${file#external/*/}" ;;
    *.so) install -D -t "$root/lib" "$file" ;;
    *.cmake) install -D -m 644 -t "$root/lib/cmake/Lockstep" "$file" ;;
    *.md | *.svg) install -D -m 644 -t "$root/share/doc/lockstep" "$file" ;;
    *.sh) launcher=$file ;;
    *) install -D -t "$root/bin" "$file" ;;
  esac
done
# No program names the Parquet library, which is loaded on first use.
"$relocate" "$root" "$prefix" "$prefix"/lib/libparquet.so.[0-9][0-9][0-9][0-9]
install "$launcher" "$root/bin/lockstep-mpirun"
cp -RL "$prefix/include/absl" "$root/include"

tar --sort=name --mtime=@0 --owner=0 --group=0 -C "$scratch" -czf "$archive" lockstep
