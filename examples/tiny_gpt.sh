#!/usr/bin/env bash
# Teaches a small byte-level GPT to rewrite dates as YYYY-MM-DD, and asks it about ones that it has
# never seen. The model goes to out/tiny_gpt. Arguments are further flags for `lockstep train`.
set -euo pipefail

out=${TEST_TMPDIR:-${BUILD_WORKING_DIRECTORY:-$PWD}}/out/tiny_gpt
rows=$(mktemp -d)
trap 'rm -rf "$rows"' EXIT

# Rows such as {"prompt": "3 Mar 1987 = ", "completion": "1987-03-03"}. No date comes twice.
awk -v rows="$rows" 'BEGIN {
  split("January February March April May June July August September October November December", months)
  for (i = 0; i < 20200; ++i) {
    n = i * 7919 % (28 * 12 * 200)
    day = n % 28 + 1; month = int(n / 28) % 12 + 1; year = 1850 + int(n / 336)
    if (i % 5 == 0) text = months[month] " " day ", " year
    if (i % 5 == 1) text = day " " substr(months[month], 1, 3) " " year
    if (i % 5 == 2) text = day "." month "." year
    if (i % 5 == 3) text = "day " day " of " tolower(months[month]) " in " year
    if (i % 5 == 4) text = year ", " toupper(substr(months[month], 1, 3)) " " day
    printf "{\"prompt\": \"%s = \", \"completion\": \"%d-%02d-%02d\"}\n", text, year, month, day \
      >(rows (i < 200 ? "/unseen.jsonl" : "/train.jsonl"))
  }
}'

trainer/lockstep train \
  --config_name="$PWD/examples/tiny_gpt_config.json" --tokenizer_name=bytes \
  --train_file="$rows/train.jsonl" --validation_file="$rows/unseen.jsonl" \
  --per_device_train_batch_size=32 --max_steps=800 --learning_rate=4e-3 --warmup_steps=30 \
  --logging_steps=100 --output_dir="$out" --overwrite_output_dir "$@"

echo "Dates that training never saw:"
head -n 10 "$rows/unseen.jsonl" | cut -d '"' -f 4 | while IFS= read -r prompt; do
  trainer/lockstep generate --model_name_or_path="$out" --prompt="$prompt"
done
