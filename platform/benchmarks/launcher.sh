#!/usr/bin/env bash
# `ray up` and `ray submit` with platform/cluster/machines.yaml, on two pretend machines.
# Each has an sshd, and a network, a process table, a home and a /tmp of its own, so `ray stop` ends nothing outside.
# They use this clone's .venv in place of installing one. Run it as root, in a network namespace of its own.
set -euo pipefail
[ -n "${OWN_TMP:-}" ] || OWN_TMP=1 exec unshare --mount bash -c 'mount -t tmpfs none /tmp && exec "$0"' "$0"
project=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d /var/tmp/launcher-XXXX)
machines=()
trap 'kill -KILL "${machines[@]}"; wait 2>/dev/null; rm -rf "$scratch"' EXIT
cd "$scratch"
ssh-keygen -q -t ed25519 -N '' -f key
ip link add switch type bridge
ip address add 192.0.2.1/24 dev switch
ip link set switch up

for n in 10 11; do
  mkdir "home$n"
  echo 'source ~/.bashrc' >"home$n/.bash_profile"
  sed "s|^root:x:0:0:root:[^:]*|root:x:0:0:root:$scratch/home$n|" /etc/passwd >"passwd$n"
  unshare --net --pid --kill-child --mount-proc bash -c "
    mount --bind passwd$n /etc/passwd && mount -t tmpfs none /tmp && mount -t tmpfs none /run && mkdir /run/sshd
    until ip link set wire up 2>/dev/null; do sleep 0.1; done
    ip link set lo up && ip address add 192.0.2.$n/24 dev wire && ip route add default via 192.0.2.1
    /usr/sbin/sshd -D -f /dev/null -h $scratch/key -o AuthorizedKeysFile=$scratch/key.pub -o StrictModes=no \
      -o UsePAM=yes -o PasswordAuthentication=no -o ListenAddress=192.0.2.$n & wait" &
  machines+=($!)
  until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
  ip link add "port$n" type veth peer name wire netns $!
  ip link set "port$n" master switch up
done

mkdir -p laptop/feint laptop/feint/mine
git -C "$project" ls-files -z | tar -C "$project" --null -T - -c | tar -C laptop/feint -x
cd laptop/feint
cp tests/stored/card-2/{card.json,weights.safetensors} mine/
echo '{victims: {v: .}, threats: {norm: linf, eps: 0.1}, attacks: [random, pgd], episodes: 32, batch: 2}' >mine/demo.yaml
sed -i -e 's/, 192.0.2.12//' -e 's/ssh_user: ubuntu/ssh_user: root/' -e "s|~/.ssh/feint_cluster|$scratch/key|" \
  -e 's|\./suites|./mine|' -e '/pip install/d' -e "s|python3 -m venv ~/feint-venv|ln -sfn $project/.venv ~/feint-venv|" \
  platform/cluster/machines.yaml
export HOME=$scratch/laptop PATH=$project/.venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0
cluster=platform/cluster/machines.yaml

ray up --yes --no-config-cache $cluster >"$scratch/up.log" 2>&1 || { tail -40 "$scratch/up.log"; exit 1; }
for _ in $(seq 12); do
  [ "$(ray exec $cluster 'ray list nodes --filter state=ALIVE' 2>&1 | grep -c ALIVE)" = 2 ] && break
  sleep 10
done
ray submit $cluster platform/cluster/submit.py -- demo.yaml --store "$scratch/store"
ray rsync-down $cluster '~/work/runs/demo/' from-cluster >/dev/null
feint run mine/demo.yaml --out local >/dev/null
cmp from-cluster/episodes.csv local/episodes.csv && echo "The episodes are those of a local run."
ray exec $cluster 'RAY_AUTH_TOKEN=wrong feint doctor --address auto | grep -A1 fault' 2>&1 | grep -A1 fault
