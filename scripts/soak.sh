#!/bin/bash
# Many sessions against one server, of which one in ten is killed at a random moment. It fails if
# another session does, or if the server ends up holding anything more than it did early on.
# Usage: soak.sh SESSIONS, with rdmeter on the PATH and an RDMA device.
set -eu
sessions=$1
RANDOM=1
export RDMETER_TOKEN=soak
log=$(mktemp)
rdmeter serve --listen 127.0.0.1:0 >"$log" 2>&1 &
server=$!
trap 'kill $server' EXIT
until peer=$(sed -n 's/^Listening on //p' "$log") && [ "$peer" ]; do sleep 0.1; done

tests=(
    'lat --wait event' 'bw --op send --size 1K --qps 3 --wait adaptive' 'rpc --qp ud --wait spin:20us'
    'lat --connect cm --wait poll' 'rpc --transport tcp --wait event' 'bw --transport shm --wait event'
    'bw --op read --size 4K --threads 2 --wait event'
)

workers() { cat /proc/$server/task/*/children 2>/dev/null || true; }
count() { find "/proc/$server/$1" -mindepth 1 -maxdepth 1 | wc -l; }
resident_kib() { awk '/^RssAnon/ { print $2 }' /proc/$server/status; }
held() {
    sleep 5
    echo "$(workers | wc -w) processes, $(count task) threads, $(count fd) descriptors," \
        "$(rdma resource show qp | wc -l) queue pairs, $(rdma resource show mr | wc -l) regions"
}

before=$(held)
took_ms=1000 killed=0
for ((session = 1; session <= sessions; session++)); do
    started=${EPOCHREALTIME/./}
    # shellcheck disable=SC2086 # A test is several words.
    rdmeter ${tests[session % ${#tests[@]}]} "$peer" --rounds 1 --time 30ms >/dev/null 2>"$log.client" &
    client=$!
    if ((session % 10 == 0)); then
        sleep "$((RANDOM % took_ms))e-3"
        victim=$client
        ((session % 30)) || victim=$(workers)
        # shellcheck disable=SC2086 # The list of workers ends in a space.
        kill -KILL ${victim:-$client} 2>/dev/null || true
        wait $client 2>/dev/null || killed=$((killed + 1))
        while [ "$(workers)" ]; do sleep 0.05; done
    elif wait $client; then
        took_ms=$(((${EPOCHREALTIME/./} - started) / 1000))
    else
        echo "session $session failed: $(cat "$log.client")"
        exit 1
    fi
    # By then the allocator has made its arenas.
    ((session != sessions / 10)) || early_kib=$(resident_kib)
done

after=$(held)
echo "$sessions sessions, of which $killed were cut short"
echo "before: $before"
echo "after:  $after"
echo "the server's own memory: $early_kib KiB after a tenth of them, $(resident_kib) KiB at the end"
[ "$before" = "$after" ] && (($(resident_kib) <= early_kib + 256))
