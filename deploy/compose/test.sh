#!/usr/bin/env bash
# Runs docker-compose.yml on a Docker engine of its own, kills an executor and the driver, scales up, and audits the
# output. It pulls nothing: see stand-ins.sh. The engine lives in a network namespace, so that its bridges and firewall
# rules touch nothing else. Needs root, dockerd, docker-compose, curl, jq and Java.
# Usage: test.sh TRANCHE_BINARY KAFKA_JARS
set -euo pipefail
binary=$(realpath "${1:?usage: test.sh TRANCHE_BINARY KAFKA_JARS}") jars=$(realpath "${2:?name the folder of Kafka jars}")
cd "$(dirname "$0")/../.."
work=$(mktemp -d) namespace=tranche-compose-$$
export DOCKER_HOST=unix://$work/socket
export KAFKA_IMAGE=stand-in-kafka:1 RUST_IMAGE=stand-in-rust:1 BASE_IMAGE=stand-in-base:1 TRANCHE_TOKEN=compose-test

clean_up() {
  [[ $? == 0 ]] || docker-compose logs --tail 15 || true
  docker-compose down --volumes --timeout 1 >/dev/null 2>&1 || true
  [[ -z ${engine:-} ]] || { kill "$engine" && wait "$engine"; } || true
  ip netns del "$namespace"
  awk -v work="$work" 'index($2, work) == 1 { print $2 }' /proc/mounts | sort -r | xargs -r umount
  rm -rf "$work"
}

await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "FAILED: waited for $1" && exit 1; }
    sleep 0.5
  done
  echo "ok: $1"
}

api() { ip netns exec "$namespace" curl -fsS --noproxy '*' -H "Authorization: Bearer $TRANCHE_TOKEN" "127.0.0.1:$port/api/v1/$1"; }
status_is() { api status | jq -e "$1"; }
last_batch_is() { api 'batches?limit=1' | jq -e ".[0] | $1"; }
commits_more() { await "five more batches" status_is ".batch >= $(api status | jq .batch) + 5"; }
find_active() { for port in "$@"; do status_is '.health != "standby" and .totals.batches > 0' && return; done; }

ip netns add "$namespace"
trap clean_up EXIT
ip -n "$namespace" link set lo up
nsenter --net="/run/netns/$namespace" dockerd --data-root "$work/data" --exec-root "$work/exec" \
  --pidfile "$work/pid" -H "$DOCKER_HOST" >"$work/engine.log" 2>&1 &
engine=$!
await "the Docker engine" docker info
deploy/compose/stand-ins.sh "$work" "$binary" "$jars"
docker-compose up --detach >"$work/up.log" 2>&1 || { cat "$work/up.log" && exit 1; }

await "an active driver" find_active 4040 4041
await "six tasks, each on its leader's host" last_batch_is '[.tasks[].locality] == ["host", "host", "host", "host", "host", "host"]'
active=driver-$((port - 4039))
docker-compose exec -T "$active" tranche status
[[ $(docker inspect --format '{{.Config.User}}' tranche:local) == 10001:10001 ]]

docker-compose kill executor-2 2>/dev/null
await "executor-2 to be missed" status_is '.executors | length == 2'
commits_more
docker-compose up --detach --no-recreate --scale executor=2 >/dev/null 2>&1
await "five executors" status_is '.executors | length == 5'
commits_more
docker-compose kill "$active" 2>/dev/null
await "the waiting driver to take over" find_active $((4040 + 4041 - port))
commits_more

docker-compose stop --timeout 1 feeder 2>/dev/null
await "the job to catch up" status_is '.health == "idle" and .lag_records == 0'
ids() {
  docker-compose exec -T kafka-1 /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server kafka-1:9092 --topic "$1" \
    --from-beginning --isolation-level read_committed --timeout-ms 15000 2>/dev/null | grep '^{' | jq "$2 | .id" | sort -n
}
ids orders 'select(.amount >= 50)' >"$work/expected"
ids big-orders . >"$work/actual"
[[ -s $work/expected ]]
cmp "$work/expected" "$work/actual"
echo "ok: each of $(wc -l <"$work/expected") big orders is in the output once"
