#!/usr/bin/env bash
# The steps of docs/tutorial.md. It fails unless all ways of training give the same bytes.
#
#   tutorial.sh TRAINER SERVE
set -euo pipefail

trainer=$(realpath "$1")
serve=$(realpath "$2")
cd "$(mktemp -d -p "${TEST_TMPDIR:-/tmp}")"

# The data: is it a date, a time or a price?
awk 'BEGIN { print "text,label"; for (i = 0; i < 200; ++i)
  printf "%d-%d,date\n%d:%d,time\n$%d,price\n", 1900 + i, i % 12 + 1, i % 24, i % 50 + 10, i * 37 }' >rows.csv
flags=(--train_file=rows.csv --tokenizer_name=bytes --global_batch_size=32 --max_steps=40
  --learning_rate=0.01 --cache_dir=cache)

# 1. Eager, and 2. static.
"$trainer" train "${flags[@]}" --mode=eager --output_dir=eager
"$trainer" train "${flags[@]}" --output_dir=static
cmp eager/model.safetensors static/model.safetensors

# 3. Four ranks: planned, compiled, and run as they were reviewed.
layout=(--nproc=4 --pipeline_parallel_degree=2 --sharding=stage2 --recompute)
"$trainer" plan "${flags[@]}" "${layout[@]}"
"$trainer" compile --for=training "${flags[@]}" "${layout[@]}" --output_dir=job
"$trainer" inspect job --rank=3 >rank3.txt
"$trainer" train --program=job --output_dir=ranks
cmp eager/model.safetensors ranks/model.safetensors

# 4. Served.
"$trainer" compile --for=inference --model_name_or_path=ranks --output_dir=program
labels=$(printf '%s\n' 2031-7 9:41 "\$5" | "$serve" program | xargs)
echo "$labels"
[[ $labels == "date time price" ]]
