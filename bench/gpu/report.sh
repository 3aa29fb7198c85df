#!/usr/bin/env bash
# Usage: report.sh BUILD_FOLDER REPORT_FILE
#
# Checks and measures a GPU, and copies all that it prints into one file. Each check and each model
# has a process of its own, so a crash, a hang or a lasting CUDA error costs only that one.
set -uo pipefail

build=$1
report=$2
all_seconds=${POLYLORA_GPU_SECONDS:-240}
SKIPPED=77
TIMED_OUT=124

# within DEADLINE MOST_SECONDS COMMAND. The deadline counts from this script's start.
within() {
    local left=$(($1 - SECONDS)) status=$TIMED_OUT
    if ((left > 0)); then
        timeout --kill-after=2 $((left < $2 ? left : $2)) "${@:3}"
        status=$?
    fi

    case $status in
    0 | "$SKIPPED") ;;
    1) failures=$((failures + 1)) ;;
    *)
        failures=$((failures + 1))
        echo "FAILED: ${3##*/} ${*:4} $( ((status == TIMED_OUT)) && echo ran out of time || echo ended with status $status)"
        ;;
    esac
    return "$status"
}

describe_machine() {
    echo "Commit: $(git describe --always --dirty --abbrev=12 2>/dev/null || echo unknown)"
    echo "Date: $(date -u +%FT%TZ)"
    echo "Card, driver and memory: $(nvidia-smi --format=csv,noheader \
        --query-gpu=name,driver_version,memory.total 2>/dev/null || echo unknown)"
    echo "Host: $(uname -m), $(nproc) cores,$(grep -m 1 'model name' /proc/cpuinfo | cut -d : -f 2)"
}

# gpu-check reports a skip after its last case, or at once if there is no GPU.
run_checks() {
    local deadline=$((all_seconds * 9 / 20)) number=0

    while within "$deadline" $((all_seconds / 6)) "$build/tests/gpu-check" "$number" ||
        (($? != SKIPPED)); do
        number=$((number + 1))
        if ((SECONDS >= deadline)); then
            failures=$((failures + 1))
            echo "FAILED: no time was left for any checks after the first $number"
            break
        fi
    done
    ((number > 0))
}

run_all() {
    local failures=0 model

    describe_machine
    run_checks || return 1
    for model in 8b 8b-int8 8b-int4 experts 1b; do
        within "$all_seconds" $((all_seconds / 2)) "$build/bench/gpu-decode" "$model"
    done

    echo
    echo "Checks and models with a failure or a missed target: $failures. It took $SECONDS s."
    ((failures == 0))
}

run_all 2>&1 | tee "$report"
status=$?
echo "The report is in $report"
exit "$status"
