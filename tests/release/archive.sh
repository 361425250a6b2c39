#!/usr/bin/env bash
# Unpacks //:dist, hides the checkout and the build environment, and there trains a model, builds
# examples/tutorial with the machine's CMake and compiler, and serves the model. It needs `unshare`.
set -euo pipefail

if [[ ${1:-} != hidden ]]; then
  checkout=$(git -C "$(dirname "${BASH_SOURCE[0]}")" rev-parse --show-toplevel)
  cd "$checkout"
  ./bazelw build //:dist
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  tar -xzf bazel-bin/tools/dist/lockstep.tar.gz -C "$scratch"
  cp -R examples/tutorial tests/release/archive.sh "$scratch"
  hide=("$checkout" "$(third_party/conda/install.sh third_party/conda/build.yml)" "$(./bazelw info output_base)")
  cd "$scratch"
  unshare --map-root-user --mount env -i PATH=/usr/bin:/bin HOME="$scratch" ./archive.sh hidden "${hide[@]}"
  exit
fi

# One of them may lie within another.
for folder in "${@:2}"; do [[ ! -d $folder ]] || mount -t tmpfs none "$folder"; done
awk 'BEGIN { print "text,label"; for (i = 0; i < 200; ++i) print i ",number\nword" i ",word" }' >rows.csv
echo '{"model_type": "bert", "vocab_size": 256, "hidden_size": 64, "num_attention_heads": 2,
  "num_hidden_layers": 1, "intermediate_size": 64}' >config.json
lockstep/bin/lockstep train --nproc=2 --config_name=config.json --task=classification \
  --tokenizer_name=bytes --train_file=rows.csv --learning_rate=1e-3 --output_dir=model
lockstep/bin/lockstep compile --for=inference --model_name_or_path=model --output_dir=program

cmake -S tutorial -B build -DCMAKE_PREFIX_PATH="$PWD/lockstep"
cmake --build build --parallel 2
[[ $(printf '%s\n' 77 word5 | build/serve program | xargs) == "number word" ]]
TEST_TMPDIR=$PWD tutorial/own_loop.sh build/own_loop lockstep/bin/lockstep-mpirun
echo "The archive passed."
