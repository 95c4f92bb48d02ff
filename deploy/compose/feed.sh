#!/usr/bin/env bash
# Creates the topics, then sends about 500 numbered orders a second.
set -euo pipefail
kafka() { "/opt/kafka/bin/kafka-$1.sh" --bootstrap-server kafka-1:9092,kafka-2:9092,kafka-3:9092 "${@:2}"; }

for topic in orders big-orders; do
  kafka topics --create --if-not-exists --topic "$topic" --partitions 6
done
touch /tmp/topics-exist

for ((id = 0; ; id++)); do
  printf '%d|{"id":%d,"shop":"shop-%d","amount":%d}\n' "$id" "$id" $((id % 7)) $((id % 100))
  ((id % 50)) || sleep 0.1
done | kafka console-producer --topic orders --timeout 50 --property parse.key=true --property 'key.separator=|'
