#!/usr/bin/env bash
# Gives the programs in ROOT/bin and the libraries in ROOT/lib all that they take from the build
# environment, Open MPI's launcher included, and has them look nowhere else. Each LIBRARY comes too.
#
#   relocate.sh ROOT PREFIX [LIBRARY...]
set -euo pipefail
shopt -s nullglob

root=$1
prefix=$2
shift 2
ours=("$root"/bin/* "$root"/lib/*.so)
mkdir -p "$root"/{lib,share/doc/lockstep,etc}

cp -P "$prefix"/bin/{mpirun,prte,prted,prterun} "$root/bin"
cp -R "$prefix"/share/{openmpi,pmix,prte} "$root/share"
cp -R "$prefix/lib/pmix" "$root/lib"
for library in "$@"; do cp -L "$library" "$root/lib"; done
ldd "${ours[@]}" "$@" "$prefix"/bin/{mpirun,prte,prted} "$prefix"/lib/pmix/*.so |
  awk -v inside="$prefix/" 'index($3, inside) == 1 { print $3 }' | sort -u |
  while read -r library; do cp -Lf "$library" "$root/lib"; done
chmod -R u+w "$root"
"$prefix/bin/$(uname -m)-conda-linux-gnu-strip" --strip-unneeded "${ours[@]}" "$root"/lib/lib{stdc++,gcc_s}.so*
for file in "${ours[@]}"; do
  # shellcheck disable=SC2016
  "$prefix/bin/patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$file"
done

# Each package that gave a library, with its version and licence.
for library in "$root"/lib/*.so*; do
  grep -lF "\"lib/$(basename "$library")\"" "$prefix"/conda-meta/*.json || true
done | sort -u | while read -r record; do
  echo "$(basename "$record" .json): $(sed -n 's/^ *"license": "\(.*\)",\?$/\1/p' "$record")"
done >"$root/share/doc/lockstep/third-party.txt"
