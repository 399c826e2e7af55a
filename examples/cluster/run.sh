#!/usr/bin/env bash
# Starts PostgreSQL and three workers on loopback, kills workers while 10,000 messages pass, and counts what was
# handled. With the argument `nats`, the mail goes through NATS. With `pgbouncer`, the workers reach PostgreSQL through
# that, in transaction mode. It needs Debian's packages of those servers, or their programs on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
export LC_ALL=C
PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
way=${1:-postgres}
case $way in
    postgres) other=initdb ;;
    nats) other=${JIANMU_NATS_SERVER:-nats-server} ;;
    pgbouncer) other=${JIANMU_PGBOUNCER:-pgbouncer} ;;
    *) echo "usage: run.sh [nats|pgbouncer]" >&2 && exit 2 ;;
esac
for program in initdb pg_ctl "$other"; do
    command -v "$program" >/dev/null || { echo "$program is not installed" >&2; exit 1; }
done
cluster=${JIANMU_CLUSTER_PROGRAM:-}
if [[ -z $cluster ]]; then
    cargo build --example cluster
    cluster=${CARGO_TARGET_DIR:-target}/debug/examples/cluster
fi

folder=$(mktemp -d)
as_postgres=()
if ((EUID == 0)); then # PostgreSQL refuses to run as root.
    chown postgres "$folder"
    as_postgres=(runuser -u postgres --)
fi
postgres() (cd "$folder" && "${as_postgres[@]}" "$(command -v "$1")" -D data "${@:2}" >/dev/null)

stop() {
    trap '' INT TERM # A second Ctrl-C must not leave a server behind.
    jobs -p | xargs -r kill -9 2>/dev/null || true
    wait 2>/dev/null || true
    postgres pg_ctl -m immediate stop 2>/dev/null || true
    rm -rf "$folder"
}
trap stop EXIT
trap 'exit 1' INT TERM

postgres initdb -U postgres -A trust --no-sync
for port in $(shuf -i 20000-30000 -n 5); do
    postgres pg_ctl -l postgres.log -o "-h 127.0.0.1 -p $port -k ''" -w start && break
done
export DATABASE_URL=postgres://postgres@127.0.0.1:$port/postgres

wait_for_log() {
    until grep -qs "$1" "$folder/other.log"; do
        kill -0 $! || { cat "$folder/other.log" >&2; exit 1; }
        sleep 0.1
    done
}
unset NATS_URL
if [[ $way == nats ]]; then
    "$other" -js -sd "$folder/nats" -a 127.0.0.1 -p -1 2>"$folder/other.log" &
    wait_for_log "Server is ready"
    NATS_URL=nats://$(sed -n 's/.*client connections on //p' "$folder/other.log")
    export NATS_URL
elif [[ $way == pgbouncer ]]; then
    printf '%s\n' "[databases]" "* = host=127.0.0.1 port=$port user=postgres" "[pgbouncer]" "listen_addr = 127.0.0.1" \
        "listen_port = $((port + 1))" "unix_socket_dir =" "auth_type = any" "pool_mode = transaction" >"$folder/pooler.ini"
    "$other" ${as_postgres:+-u postgres} "$folder/pooler.ini" 2>"$folder/other.log" &
    wait_for_log "process up"
    DATABASE_URL=postgres://postgres@127.0.0.1:$((port + 1))/postgres
fi

touch "$folder/handled"
workers=()
start_worker() {
    "$cluster" work "$folder" &
    workers[$1]=$!
}
for worker in 0 1 2; do start_worker $worker; done
"$cluster" watch "$folder" &

count() { wc -l <"$folder/$1"; }

# Fails if nothing is handled for a minute.
wait_until() {
    local seen=-1 since=$SECONDS
    until "$@"; do
        if (($(count handled) > seen)); then seen=$(count handled) since=$SECONDS; fi
        ((SECONDS - since < 60)) || return 1
        sleep 0.05
    done
}
has_handled() { (($(count handled) >= $1)); }
has_handled_all() { [[ -s $folder/sent ]] && has_handled "$(count sent)"; }

killed=0
while ((killed < 12)) && wait_until has_handled $(((killed + 1) * 750)); do
    worker=$((killed % 3))
    kill -9 "${workers[worker]}"
    wait "${workers[worker]}" 2>/dev/null || true
    start_worker $worker
    killed=$((killed + 1))
    echo "${SECONDS} s: $(count handled) handled; killed and replaced worker $worker"
done
# A repeat would make the count early, so the last mail gets a moment more.
wait_until has_handled_all && sleep 2

touch "$folder/sent"
cut -d ' ' -f 1 "$folder/handled" | sort -u >"$folder/distinct"
sent=$(count sent) handled=$(count distinct)
lost=$(sort "$folder/sent" | comm -23 - "$folder/distinct" | wc -l)
repeated=$(($(count handled) - handled))
stop
trap - EXIT
echo "$sent sent, $handled handled, $lost lost, $repeated repeated, $killed workers killed"
((sent >= 10000 && handled == sent && lost == 0 && repeated == 0 && killed >= 10))
