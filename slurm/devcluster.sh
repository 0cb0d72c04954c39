#!/bin/bash
# A real Slurm on this machine's loopback interface, for trying a sweep and for the tests.
#
#   slurm/devcluster.sh up /tmp/cluster
#   eval "$(slurm/devcluster.sh env /tmp/cluster)"
#   uqjobs run cubic --cluster slurm/devcluster.yaml --wait
#   slurm/devcluster.sh down /tmp/cluster
#
# It uses the Slurm that is installed; inside with-24.11.sh that is 24.11.
# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. It reads and writes nothing of the
# system's own Slurm. There are two nodes, each with 8 CPUs and 2 GPUs that exist only for the scheduler, and three
# partitions: cpu, gpu, and low, whose jobs the other two preempt.
#
# Variables that `up` reads:
#   PORT=26800         the first of five ports in a row
#   MAX_ARRAY_SIZE=20
#   MIN_JOB_AGE=300    seconds for which squeue remembers a job that has ended
#   ACCOUNTING=0       1 adds sacct and limits on users; it needs slurmdbd and mariadb-server
#   EXTRA_CONF=        further lines for slurm.conf
set -euo pipefail

fail() { echo "devcluster: $*" >&2; exit 1; }

[[ $# == 2 && $1 =~ ^(up|down|env)$ ]] || fail "usage: $0 up|down|env FOLDER"
home=$(realpath -m "$2")
# Sockets are made here, and their paths have a short limit. slurm.conf has no quoting.
[[ $home =~ ^[[:alnum:]_./-]{2,80}$ ]] || fail "the folder needs a path of at most 80 plain characters"

export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin
nodes=(n1 n2)
munge_socket=$home/munge.socket
controller_port=${PORT:-26800}
accounting_port=$((controller_port + 3))
database_port=$((controller_port + 4))

# within SECONDS COMMAND...: repeat the command until it succeeds.
within() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || { echo "devcluster: gave up on '$*'; see $home/log" >&2; return 1; }
        sleep 0.1
    done
}

port_in_use() { ss --no-header --listening --tcp --numeric "sport = :$1" | grep -q .; }
nodes_idle() { [[ $(sinfo --noheader --partition=cpu --states=idle --format=%D) == "${#nodes[@]}" ]]; }
queue_empty() { [[ $(squeue --noheader || echo unreachable) == "" ]]; }

# Each daemon carries this cluster's folder in its environment, which tells it from a process that inherited its pid.
start() {
    local name=$1
    shift
    UQJOBS_DEVCLUSTER=$home setsid "$@" </dev/null &>>"$home/log/$name.log" &
    echo $! >"$home/daemons/$name"
}
alive() { grep -sqzFx "UQJOBS_DEVCLUSTER=$home" "/proc/$(cat "$home/daemons/$1" 2>/dev/null)/environ"; }
dead() { ! alive "$1"; }
stop() {
    if alive "$1"; then
        kill "$(<"$home/daemons/$1")"
        within 15 dead "$1" || kill -KILL "$(<"$home/daemons/$1")"
    fi
    rm -f "$home/daemons/$1"
}

write_configuration() {
    local host port=$controller_port
    host=$(hostname --short)
    cat >"$SLURM_CONF" <<END
ClusterName=devcluster
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
# A requeued job waits until its credential has expired, which takes two minutes by default.
AuthInfo=socket=$munge_socket,cred_expire=10
MailProg=/bin/true

StateSaveLocation=$home/state
SlurmdSpoolDir=$home/state/%n
SlurmctldPidFile=$home/state/slurmctld.pid
SlurmdPidFile=$home/state/%n.pid

# There may be no control groups here. pgid, unlike linuxproc, still finds a task whose parent has gone.
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MaxArraySize=${MAX_ARRAY_SIZE:-20}
MinJobAge=${MIN_JOB_AGE:-300}

PartitionName=DEFAULT Nodes=ALL MaxTime=120
PartitionName=cpu PriorityTier=2 PreemptMode=OFF Default=YES
PartitionName=gpu PriorityTier=2 PreemptMode=OFF
PartitionName=low PriorityTier=1
NodeName=DEFAULT CPUs=8 RealMemory=64000 Gres=gpu:2
END
    for node in "${nodes[@]}"; do
        mkdir -p "$home/state/$node"
        echo "NodeName=$node NodeHostname=$host NodeAddr=127.0.0.1 Port=$((++port))" >>"$SLURM_CONF"
    done
    echo "${EXTRA_CONF:-}" >>"$SLURM_CONF"

    # Slurm wants a device file for each GPU. These are two more names for the null device.
    for gpu in "$home"/state/gpu{0,1}; do [[ -e $gpu ]] || mknod "$gpu" c 1 3; done
    echo "Name=gpu File=$home/state/gpu[0-1]" >"$home/gres.conf"

    # Slurm would ask systemd for control groups even though nothing uses them. From 24.05 it can be told not to.
    if [[ $(sinfo --version) =~ ([0-9]+)\. ]] && ((BASH_REMATCH[1] >= 24)); then
        echo CgroupPlugin=disabled >"$home/cgroup.conf"
    fi
}

start_accounting() {
    local password socket=$home/database.socket
    local server=(--no-defaults --user=root --datadir="$home/database" --innodb-log-file-size=16M)
    password=$(head -c 18 /dev/urandom | base32 | tr -d =)

    [[ -d $home/database ]] || mariadb-install-db "${server[@]}" --skip-test-db &>"$home/log/install.log"
    start database mariadbd "${server[@]}" --socket="$socket" --pid-file="$home/state/database.pid" \
        --bind-address=127.0.0.1 --port=$database_port --skip-name-resolve --innodb-flush-log-at-trx-commit=0
    within 60 mariadb-admin --no-defaults --socket="$socket" ping
    # slurmdbd can create its database, but with MariaDB 11.8's client it then cannot query it.
    mariadb --no-defaults --socket="$socket" <<END
CREATE DATABASE IF NOT EXISTS slurm_acct_db;
CREATE OR REPLACE USER 'slurm'@'127.0.0.1' IDENTIFIED BY '$password';
GRANT ALL ON slurm_acct_db.* TO 'slurm'@'127.0.0.1';
END

    install --mode=600 /dev/stdin "$home/slurmdbd.conf" <<END
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=$accounting_port
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthInfo=socket=$munge_socket
PidFile=$home/state/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$database_port
StorageUser=slurm
StoragePass=$password
END
    cat >>"$SLURM_CONF" <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$accounting_port
AccountingStoragePass=$munge_socket
AccountingStorageEnforce=limits,qos
END
    start slurmdbd slurmdbd -D
    within 60 port_in_use $accounting_port
    sacctmgr --noheader show cluster devcluster | grep -q . || sacctmgr --immediate add cluster devcluster >/dev/null
}

up() {
    ((EUID == 0)) || fail "it needs root"
    dead munged || fail "a cluster is already up in $home"
    for ((port = controller_port; port <= database_port; port++)); do
        ! port_in_use $port || fail "port $port is in use; choose others with PORT"
    done
    install --directory --mode=755 "$home" "$home"/{daemons,log,state}
    cd "$home"
    trap down EXIT

    head -c 256 /dev/urandom | install --mode=600 /dev/stdin "$home/munge.key"
    start munged munged --foreground --key-file="$home/munge.key" --socket="$munge_socket" \
        --pid-file="$home/state/munged.pid" --seed-file="$home/state/munge.seed"
    within 10 munge --no-input --socket="$munge_socket"
    write_configuration
    [[ ${ACCOUNTING:-0} == 0 ]] || start_accounting
    start slurmctld slurmctld -D
    within 30 port_in_use "$controller_port"
    for node in "${nodes[@]}"; do start "$node" slurmd -D -N "$node"; done
    within 30 nodes_idle
    trap - EXIT
}

down() {
    if alive slurmctld; then  # jobs would outlive their node's daemon
        for partition in cpu gpu low; do scancel --partition=$partition --state=PENDING || true; done
        for partition in cpu gpu low; do scancel --partition=$partition || true; done
        within 45 queue_empty || true
    fi
    for daemon in "${nodes[@]}" slurmctld slurmdbd database munged; do stop "$daemon"; done
}

case $1 in
    up) up ;;
    down) down ;;
    env) echo "export SLURM_CONF=$SLURM_CONF" ;;
esac
