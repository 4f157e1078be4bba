#!/bin/bash
#SBATCH --job-name=rollbook
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --exclusive
#SBATCH --time=08:00:00
#
# NOT RUN ON A CLUSTER: see README.md for what has been checked.
#
#   sbatch job.sh RUN TRAINER...
#
# The first node has Kafka, the small roles and the trainer. Each other node has a worker with its own vLLM.
# Submit it from this folder, which all nodes must see. Submitted again with the same RUN, it resumes.
set -euo pipefail

usage="usage: sbatch job.sh RUN TRAINER..."
export RUN=${1:?$usage}
trainer=("${2:?$usage}" "${@:3}")
kafka=${KAFKA_HOME:?should be the folder of Apache Kafka 4.2}/bin
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
workers=$((SLURM_JOB_NUM_NODES - 1))
port=${KAFKA_PORT:-19092}
kept=$PWD/jobs/$RUN                            # outlasts the job
home=${NODE_DISK:-/tmp}/rollbook-$SLURM_JOB_ID # each node has its own
export CONFIG=$PWD/job-$RUN.yaml

umask 077
mkdir -p "$kept"
password=$(python -c 'import secrets; print(secrets.token_hex(24))')
echo "$password" >"$kept/password"

login="org.apache.kafka.common.security.plain.PlainLoginModule required"
login+=" username=\"rollbook\" password=\"$password\" user_rollbook=\"$password\";"
cat >"$kept/server.properties" <<END
node.id=1
process.roles=broker,controller
log.dirs=$kept/kafka
listeners=CLIENTS://$head:$port,CONTROLLER://127.0.0.1:$((port + 1))
advertised.listeners=CLIENTS://$head:$port
controller.quorum.voters=1@127.0.0.1:$((port + 1))
controller.listener.names=CONTROLLER
inter.broker.listener.name=CLIENTS
listener.security.protocol.map=CLIENTS:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
listener.name.clients.plain.sasl.jaas.config=$login
listener.name.controller.plain.sasl.jaas.config=$login
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
controlled.shutdown.enable=false
log.retention.ms=-1
message.max.bytes=16777216
END

python - "$head:$port" "$kept" "$home" >"$CONFIG" <<'END'
import sys, yaml

bootstrap, kept, home = sys.argv[1:]
config = yaml.safe_load(open("rollbook.yaml"))
sasl = {"mechanism": "PLAIN", "username": "rollbook", "password_file": f"{kept}/password"}
config |= {"home": home, "blobs": f"{kept}/blobs", "kafka": {"bootstrap": bootstrap, "sasl": sasl}}
config["model"] |= {"backend": "vllm", "launch": {"options": ["--enable-lora"]}}
config["sandbox"]["image"] = "sandbox.sif"
print(yaml.safe_dump(config))
END

# Rollbook's processes stop before the broker does.
broker= users=()
stop() {
    for pid in "${users[@]}" $broker; do
        kill "$pid" 2>/dev/null && wait "$pid" || true
    done
    rm -rf "$home"
}
trap stop EXIT

export LOG_DIR=$kept/kafka-logs
[ -f "$kept/kafka/meta.properties" ] ||
    "$kafka/kafka-storage.sh" format --config "$kept/server.properties" --cluster-id="$("$kafka/kafka-storage.sh" random-uuid)"
"$kafka/kafka-server-start.sh" "$kept/server.properties" >"$kept/kafka.log" 2>&1 &
broker=$!
until rollbook status --config "$CONFIG" >"$kept/status.log" 2>&1; do
    kill -0 "$broker" && ((SECONDS < 600)) || { tail "$kept/kafka.log" "$kept/status.log" >&2; exit 1; }
    sleep 2
done

rollbook serve scheduler validator batcher ledger --config "$CONFIG" 2>"$kept/roles.log" &
users+=($!)
srun --nodes="$workers" --ntasks="$workers" --exclude="$head" --cpus-per-task="$SLURM_CPUS_ON_NODE" \
    --kill-on-bad-exit --output="$kept/worker-%N.log" rollbook serve engine --config "$CONFIG" &
users+=($!)
"${trainer[@]}" &
users+=($!)

wait -n # for the trainer, or for whatever fails first
rollbook report "$RUN" --config "$CONFIG" -o "$kept/report.html"
