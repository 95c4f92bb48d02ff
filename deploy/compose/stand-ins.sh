#!/usr/bin/env bash
# Builds stand-ins for the three public images from this machine's own files, for a test that can pull none.
# Usage: stand-ins.sh WORK_FOLDER TRANCHE_BINARY KAFKA_JARS
set -euo pipefail
work=$1 binary=$2 jars=$3

# Copies programs into a root, with the libraries that they load.
add() {
  local root=$1 name path
  for name in "${@:2}"; do
    path=$(type -P "$name")
    install -D "$path" "$root/usr/bin/${name##*/}"
    ldd "$path" | { grep -o '/[^ ]*' || true; } | xargs -r cp -L --parents -t "$root"
  done
}

new_root() {
  mkdir -p "$1"/{usr/bin,usr/lib,usr/lib64,etc,tmp}
  chmod 1777 "$1/tmp"
  for folder in bin lib lib64; do ln -s "usr/$folder" "$1/$folder"; done
  add "$1" bash sh env cp mkdir sleep test touch
}

import() { tar -C "$work/$1" -c . | docker import "${@:2}" - "stand-in-$1:1" >/dev/null; }

new_root "$work/base"
ldd "$binary" | grep -v 'libssl\|libcrypto' | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/base"
import base

# Containers reach no package registry, so this `cargo` installs the binary that was built outside.
new_root "$work/rust"
add "$work/rust" "$binary"
install -D /etc/ssl/certs/ca-certificates.crt "$work/rust/etc/ssl/certs/ca-certificates.crt"
printf '#!/bin/sh\nmkdir -p /out/bin && cp /usr/bin/%s /out/bin/tranche\n' "${binary##*/}" >"$work/rust/usr/bin/cargo"
chmod +x "$work/rust/usr/bin/cargo"
import rust

# The public image turns KAFKA_* variables into settings with the same class.
root=$work/kafka
new_root "$root"
java_home=$(dirname "$(dirname "$(readlink -f "$(type -P java)")")")
mkdir -p "$root"/{opt/java,opt/kafka/{bin,config,libs},etc/kafka/docker,mnt/shared/config,var/lib/kafka/data}
for part in bin conf lib; do cp -rL "$java_home/$part" "$root/opt/java/" 2>/dev/null || true; done
ldd "$java_home/bin/java" "$java_home"/lib/{server/libjvm,libnet,libzip}.so | grep -o '=> /[^ ]*' | cut -c4- |
  grep -v "^$java_home" | sort -u | xargs cp -L --parents -t "$root"
cp "$jars"/*.jar "$root/opt/kafka/libs/"
touch "$root/etc/kafka/docker/server.properties"
for file in log4j2.yaml tools-log4j2.yaml; do
  echo 'Configuration: { Loggers: { Root: { level: WARN } } }' >"$root/etc/kafka/docker/$file"
done
java='/opt/java/bin/java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${KAFKA_HEAP_OPTS:-} -cp "/opt/kafka/libs/*"'
for tool in topics:TopicCommand console-producer:ConsoleProducer console-consumer:consumer.ConsoleConsumer; do
  printf '#!/bin/sh\nexec %s org.apache.kafka.tools.%s "$@"\n' "$java" "${tool#*:}" >"$root/opt/kafka/bin/kafka-${tool%:*}.sh"
done
cat >"$root/opt/kafka/bin/run.sh" <<SCRIPT
#!/bin/sh
$java kafka.docker.KafkaDockerWrapper setup --default-configs-dir /etc/kafka/docker \\
  --mounted-configs-dir /mnt/shared/config --final-configs-dir /opt/kafka/config
exec $java kafka.Kafka /opt/kafka/config/server.properties
SCRIPT
chmod +x "$root"/opt/kafka/bin/*.sh
import kafka --change 'CMD ["/opt/kafka/bin/run.sh"]'
