#!/usr/bin/env bash
# Runs own_loop.cc in each way, and fails unless all write the same bytes.
#
#   own_loop.sh OWN_LOOP MPIRUN
set -euo pipefail

out=$(mktemp -d -p "${TEST_TMPDIR:-/tmp}")
export HOME=${HOME:-$out}
for way in eager compiled reloaded; do "$1" $way "$out/$way"; done
for way in eager compiled; do
  "$(realpath "$2")" --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm -n 2 \
    "$1" $way "$out/$way-on-2"
done
for way in compiled reloaded eager-on-2 compiled-on-2; do
  cmp "$out/eager/weights.safetensors" "$out/$way/weights.safetensors"
done
echo "All five are the same bytes."
