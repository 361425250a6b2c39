#!/usr/bin/env bash
# Runs the cases, and fails if every one of them was skipped for want of a GPU.
set -euo pipefail

"$@" | tee "$TEST_TMPDIR/log"
if ! grep -q '^\[ *OK \]' "$TEST_TMPDIR/log"; then
  echo "No case ran. --config=gpu needs a GPU; without one, use --config=cuda."
  exit 1
fi
