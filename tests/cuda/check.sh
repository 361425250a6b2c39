#!/usr/bin/env bash
# Proves the CUDA back end on this machine's GPUs, in at most 8 minutes: the kernels, agreement with
# the CPU, same bits, NCCL, and the speed of GPT-2 124M beside PyTorch if that is installed.
#
# Exits with 0 if all that ran passed, 1 if anything failed, and 77 if there is no GPU. Logs stay in
# the folder that OUT names, or in a new one.
set -uo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
logs=${OUT:-$(mktemp -d)}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$logs"
failed=0

# The CUDA libraries may be the toolkit's, or those that came with PyTorch.
libraries=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64
wheels=$(python3 -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null)
for folder in ${wheels:+"$wheels"/*/lib}; do libraries+=:$folder; done

# Only our programs get that path.
ours() {
  local seconds=$1
  shift
  timeout "$seconds" env LD_LIBRARY_PATH="$libraries" LOCKSTEP_PROGRAM="$here/bin/lockstep" LOCKSTEP_CACHE="$scratch/cache" \
    TEST_TMPDIR="$scratch/" "$@"
}

fail() {
  echo "FAILED: $1"
  tail -n 20 "$logs/$2"
  failed=1
}

# train SECONDS CONFIG ROWS LENGTH FLAG...: on random tokens.
train() {
  echo "$2" >"$scratch/model.json"
  awk -v rows="$3" -v n="$4" 'BEGIN { for (r = 0; r < rows; ++r) {
    printf "{\"input_ids\": [1"; for (i = 1; i < n; ++i) printf ",%d", rand() * 50257; print "]}" } }' \
    >"$scratch/rows.jsonl"
  ours "$1" "$here/bin/lockstep" train --task=causal_lm --config_name="$scratch/model.json" \
    --train_file="$scratch/rows.jsonl" --max_seq_length="$4" --output_dir="$scratch/out" \
    --overwrite_output_dir --num_train_epochs=1 --logging_steps=1 --weight_decay=0.01 "${@:5}"
}

# Of the steps after the first two.
median_step() {
  sed -n '3,$ s/.*"step_s": \([0-9.e-]*\).*/\1/p' "$scratch/out/metrics.jsonl" | sort -g |
    awk '{ seconds[NR] = $1 } END { printf "%.2f ms\n", 1000 * seconds[int((NR + 1) / 2)] }'
}

tiny='{"model_type": "gpt2", "n_layer": 1, "n_embd": 12}'
if ! train 15 "$tiny" 16 4 --nproc=2 >"$logs/start.log" 2>&1; then
  fail "the program does not run on two CPU ranks" start.log
  exit 1
fi
echo "The program runs on two CPU ranks."

ours 180 "$here/bin/on_gpu" >"$logs/tests.log" 2>&1 || fail "the tests" tests.log
grep -E '^\[ *(PASSED|SKIPPED|FAILED) *\] [0-9]+ test' "$logs/tests.log"
if ! grep -q '^\[ *OK \]' "$logs/tests.log" && ((failed == 0)); then
  echo "SKIPPED: $(grep -m1 -A1 ': Skipped' "$logs/tests.log" | tail -n 1)"
  exit 77
fi

echo "A step of GPT-2 124M in bf16, on 8 x 1024 tokens:"
for mode in static eager; do
  if train 30 '{"model_type": "gpt2"}' 176 1024 --device=cuda --bf16 --optimize_cast \
    --mode=$mode >"$logs/$mode.log" 2>&1; then
    echo "  Lockstep $mode: $(median_step)"
  else
    fail "the benchmark in $mode mode" $mode.log
  fi
done
train 30 '{"model_type": "gpt2"}' 40 1024 --device=cuda --bf16 --optimize_cast --profile \
  >"$logs/profile.log" 2>&1 || fail "the profile" profile.log
for peer in eager:45 compile:135; do
  if timeout "${peer#*:}" python3 "$here/peers.py" "${peer%:*}" gpt2-124m-gpu "$scratch/out" \
    --threads=4 >"$logs/torch-${peer%:*}.log" 2>&1; then
    echo "  PyTorch ${peer%:*}: $(median_step)"
  else
    echo "  PyTorch ${peer%:*} is not installed, or did not finish"
  fi
done
echo "The logs are in $logs."
exit $failed
