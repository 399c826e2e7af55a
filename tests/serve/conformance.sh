#!/usr/bin/env bash
# Runs the official MCP conformance suite against jianmu's server.
# Usage: conformance.sh SERVER FOLDER. SERVER is the built example `mcp-conformance-server`, and FOLDER is where
# `npm install --prefix` has put the suite. It needs Node 22 or later.
set -euo pipefail
server=$(realpath "$1")
suite=$(realpath "$2")/node_modules/.bin/conformance
cd "$(mktemp -d)"
coproc "$server"
# shellcheck disable=SC2064 # Both are to be expanded now.
trap "kill $COPROC_PID; rm -r '$PWD'" EXIT
read -r url <&"${COPROC[0]}"

# Runs the scenarios after the first argument, which has the suite's options.
run() {
    local options scenario
    read -ra options <<<"$1"
    for scenario in "${@:2}"; do
        # The suite passes a scenario that has checked nothing.
        if ! "$suite" server --url "$url" --scenario "$scenario" "${options[@]}" >log 2>&1 || ! grep -q '^Passed: [1-9]' log; then
            cat log && echo "$scenario has failed, with: $1" && return 1
        fi
    done
    echo "$(($# - 1)) scenarios have passed, with: $1"
}

both=(tools-list tools-call-{simple-text,image,audio,embedded-resource,mixed-content,error,with-progress}
    json-schema-2020-12 dns-rebinding-protection server-sse-multiple-streams)
run "--spec-version 2025-11-25" "${both[@]}" server-initialize server-session-lifecycle ping logging-set-level \
    tools-call-{with-logging,sampling,elicitation}
run "--spec-version 2026-07-28" "${both[@]}" server-stateless http-header-validation
run "" tasks-{capability-negotiation,wire-fields,request-state-removal,mrtr-input,request-headers,dispatch-and-envelope}
