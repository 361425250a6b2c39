#!/usr/bin/env bash
# Has pip install the last commit from its git URL into a fresh virtual environment. Then it hides
# the checkout and the toolchain, and runs wheel_checks.py there. It needs `unshare`.
set -euo pipefail

if [[ ${1:-} == hidden ]]; then
  # One of them may lie within another.
  for folder in "${@:2}"; do [[ ! -d $folder ]] || mount -t tmpfs none "$folder"; done
  exec venv/bin/python -m pytest -p no:cacheprovider wheel_checks.py
fi

checkout=$(git -C "$(dirname "${BASH_SOURCE[0]}")" rev-parse --show-toplevel)
cd "$checkout"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$(third_party/conda/install.sh third_party/conda/python.yml)/bin/python" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install "git+file://$checkout@$(git rev-parse HEAD)"
"$scratch/venv/bin/python" -c 'import lockstep; print(lockstep.ones(1))' # With nothing beside it.
"$scratch/venv/bin/pip" install --quiet --no-compile \
  datasets ipykernel mypy nbclient pandas protobuf pyarrow pytest torch

# What the program of this checkout makes of the same rows.
./bazelw build //trainer:lockstep
awk 'BEGIN { print "text,label"; for (i = 0; i < 48; ++i) print "I loved part " i ",good\nPart " i " was dull,bad" }' \
  >"$scratch/rows.csv"
bazel-bin/trainer/lockstep train --model_name_or_path=sentence-transformers/all-MiniLM-L6-v2 \
  --task=classification --train_file="$scratch/rows.csv" --global_batch_size=16 --output_dir="$scratch/expected"

cp tests/release/wheel{.sh,_checks.py} python/examples/{gpt.py,tour.ipynb} "$scratch"
hide=("$checkout" "$(third_party/conda/install.sh third_party/conda/build.yml)" "$(./bazelw info output_base)")
cd "$scratch"
unshare --map-root-user --mount env PATH="$scratch/venv/bin:/usr/bin:/bin" HOME="$scratch" \
  LOCKSTEP_CACHE="$scratch/cache" ./wheel.sh hidden "${hide[@]}"
echo "The wheel passed."
