#!/usr/bin/env bash
# Trains on two "hosts", which are network namespaces that only TCP joins, and compares the result
# with one process's. Then it cuts the link under a running job. Run it as root from the checkout,
# with iproute2 and a built //trainer:lockstep.
set -euo pipefail

prefix=$(third_party/conda/install.sh third_party/conda/build.yml)
scratch=$(mktemp -d)
host=lockstep$$

clean_up() {
  for i in 1 2; do
    ip netns pids "$host-$i" | xargs -r kill -9
    ip netns delete "$host-$i"
  done
  rm -rf "$scratch"
}
trap clean_up EXIT

for i in 1 2; do ip netns add "$host-$i"; done
ip link add wire netns "$host-1" type veth peer name wire netns "$host-2"
for i in 1 2; do
  ip -n "$host-$i" address add "192.0.2.$i/24" dev wire
  ip -n "$host-$i" link set wire up
  ip -n "$host-$i" link set lo up
done

# Stands in for ssh.
cat >"$scratch/enter" <<END
#!/bin/sh
shift
exec ip netns exec $host-2 unshare --uts sh -c "hostname second; \$*"
END
chmod +x "$scratch/enter"

train=("$(readlink -f bazel-bin/trainer/lockstep)" train --config_name=examples/tiny_gpt_config.json
  --tokenizer_name=bytes --train_file=docs/ranks.md --cache_dir="$scratch" --global_batch_size=32
  --max_steps=10 --save_steps=5 --threads=1)
"${train[@]}" --output_dir="$scratch/one"
launch=(ip netns exec "$host-1" "$prefix/bin/mpirun" --allow-run-as-root --bind-to none
  --prtemca plm_ssh_agent "$scratch/enter" --host "192.0.2.1:2,192.0.2.2:2" --mca pml ob1 --mca btl "self,tcp")
for stage in stage1 stage3; do
  "${launch[@]}" "${train[@]}" --sharding=$stage --output_dir="$scratch/$stage"
  cmp "$scratch/one/model.safetensors" "$scratch/$stage/model.safetensors"
done
echo "The same bytes, with $(ip netns exec "$host-2" cat /sys/class/net/wire/statistics/rx_bytes) over the wire."

deadline=5
timeout -s KILL 100 "${launch[@]}" "${train[@]}" --max_steps=100000 --logging_steps=1 --ddp_timeout=$deadline \
  --output_dir="$scratch/cut" 2>"$scratch/log" &
until grep -qsE '^step 3/|^lockstep:' "$scratch/log"; do sleep 0.1; done
ip -n "$host-2" link set wire down
SECONDS=0
if wait $!; then exit 1; fi
while [[ -n $(ip netns pids "$host-1")$(ip netns pids "$host-2") ]] && ((SECONDS < 100)); do sleep 0.1; done
grep -aE 'timed out.*ranks? 2.* silent' "$scratch/log"
echo "A cut link ended every process on both hosts in $SECONDS seconds, with a timeout of $deadline."
((SECONDS <= deadline + 10))
