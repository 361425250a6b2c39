#!/usr/bin/env bash
# Builds examples/tutorial as a workspace of its own, which fetches this checkout's last commit by
# git, and runs its checks. It compiles Lockstep again, so it is not part of `bazelw test`.
set -euo pipefail

checkout=$(git -C "$(dirname "${BASH_SOURCE[0]}")" rev-parse --show-toplevel)
workspace=$(mktemp -d)
bazel() { "$checkout/bazelw" --output_base="$workspace.out" "$@"; }
trap 'bazel clean --expunge; rm -rf "$workspace"' EXIT
cp -R "$checkout/examples/tutorial/." "$workspace"
cd "$workspace"
sed "s|URL|file://$checkout|; s|COMMIT|$(git -C "$checkout" rev-parse HEAD)|" WORKSPACE.example >WORKSPACE

bazel test //... "$@"

awk 'BEGIN { print "text,label"; for (i = 0; i < 64; ++i) print i "," i % 2 }' >rows.csv
for ranks in 1 2; do
  bazel-bin/trainer train --nproc=$ranks --train_file=rows.csv --tokenizer_name=bytes \
    --global_batch_size=16 --output_dir=out$ranks
done
cmp out{1,2}/model.safetensors

mkdir private
echo '#include "ops/core/storage.h"' >private/header.cc
cat >private/BUILD <<'END'
cc_library(name = "header", srcs = ["header.cc"], copts = ["-std=c++20"], deps = ["@lockstep//:trainer"])
cc_library(name = "target", deps = ["@lockstep//ops"])
END
refused() {
  ! bazel build "$1" "${@:3}" 2>log && grep -qE "$2" log
}
refused //private:header 'No such file|undeclared inclusion' "$@"
refused //private:target 'not visible' "$@"
echo "The separate workspace passed."
