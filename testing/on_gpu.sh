#!/usr/bin/env bash
# Proves the GPU code on a machine that has the test packages but needs no cargo: run `make gpu-kit`
# anywhere, copy the checkout with dist/, and run this. Name parts to run only those.
set -uo pipefail
cd "$(dirname "$0")/.."
export QDP_REQUIRE_GPU=1

site=$(mktemp -d)
trap 'rm -r "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --target "$site" dist/*.whl || exit
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PATH=$site/bin:$PATH

rust() {
    for tests in dist/test-*; do "$tests" --quiet --include-ignored || return; done
}

python() {
    local failed=0
    OMP_NUM_THREADS=2 python3 -m pytest --quiet -ra --numprocesses 8 -m "not alone" || failed=1
    python3 -m pytest --quiet -ra -m alone && return $failed
}

# racecheck loses track of launches that come from several threads.
sanitizer() {
    local runs=() failed=0
    for portable in 0 1; do
        for tool in memcheck racecheck initcheck; do
            QDP_PORTABLE_KERNELS=$portable compute-sanitizer --tool $tool --error-exitcode 1 \
                dist/test-engine --quiet --include-ignored --test-threads 1 --skip ::cpu \
                kernels:: blocks:: circuits:: channels:: cones:: chains:: fidelities:: > "$site/$tool-portable-$portable.log" 2>&1 &
            runs+=($!)
        done
    done
    for run in "${runs[@]}"; do wait "$run" || failed=1; done
    tail --lines 12 "$site"/*.log
    return $failed
}

status=0
for part in ${*:-rust python sanitizer}; do "$part" || status=1; done
exit $status
