#!/usr/bin/env bash
# comparison.toml over REST. It leaves each run's particles in the working directory, as ID.csv.
#
#     abcboard serve &
#     ABCBOARD_TOKEN=$(cat ~/.abcboard/token) bash examples/comparison.sh
set -euo pipefail

server=${ABCBOARD_URL:-http://127.0.0.1:8765}
: "${ABCBOARD_TOKEN:?Set it to the token of the server.}"

api() {
    # The header comes through a pipe, because other users can read a command line.
    curl -sS --fail-with-body -H @<(echo "Authorization: Bearer $ABCBOARD_TOKEN") \
        "$server/api/v1$1" "${@:2}"
}

# Prints a Python expression of the JSON on standard input, which is `it`.
pick() { python3 -c "import json, sys; it = json.load(sys.stdin); print($1)"; }

comparison=$(api /comparisons -H 'Content-Type: application/json' --data '{
    "name": "Reference comparison",
    "model": "bivariate_normal",
    "distances": [
        {"kind": "euclidean"},
        {"kind": "wasserstein", "p": 2},
        {"kind": "sliced_wasserstein", "projections": 10},
        {"kind": "summary"}
    ],
    "population_size": 200,
    "seed": 1,
    "priors": {
        "p0": {"kind": "normal", "mean": -0.7, "sd": 0.25},
        "p1": {"kind": "normal", "mean": 0.1, "sd": 0.25}
    },
    "stop": {"max_simulations": 20000}
}') || { echo "$comparison" >&2; exit 1; }
runs=$(pick '",".join(it["runs"])' <<<"$comparison")
echo "Watch it at $server/comparisons/$(pick 'it["id"]' <<<"$comparison")"

api "/events?runs=$runs" >/dev/null  # the stream closes once all have ended

for run in ${runs//,/ }; do
    api "/runs/$run" | pick 'it["id"], it["status"], it["name"], it["error"] or ""'
    api "/runs/$run/particles.csv" --output "$run.csv"
done
api "/scoreboard?runs=$runs" | pick 'it["headline"]'
