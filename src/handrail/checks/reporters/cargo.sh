# Runs each wanted target of `cargo test` alone, so that one which cannot be built leaves the others.
cargo=("$program")
[ "${1#+}" = "$1" ] || { cargo+=("$1") && shift; }
case "$1 ${HANDRAIL_RESULTS:+watched} $* " in
"test watched "*" --no-run "* | "test watched "*" --list "*) exec "${cargo[@]}" "$@" ;;
"test watched "*) shift ;;
*) exec "${cargo[@]}" "$@" ;;
esac
. "$HANDRAIL_RESULTS.functions"
report=$HANDRAIL_RESULTS/cargo
# A runner that a test starts is left alone.
unset HANDRAIL_RESULTS RUST_TEST_NOCAPTURE
PATH=${PATH//"$HANDRAIL_SHIMS:"/}
export CARGO_TERM_COLOR=never CARGO_TERM_QUIET=false CARGO_TERM_VERBOSE=false
export INSTA_UPDATE=no INSTA_FORCE_PASS=0 RUST_TEST_THREADS=1

flags=() passed=() units=() has_filter=
integration_tests() { "${cargo[@]}" test "${flags[@]}" --test 2>&1 | sed -n 's/^    */--test /p' | sort -u; }
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    case $1 in
    -q | --quiet | -v | -vv | --verbose | --no-fail-fast | --color=* | --message-format=*) ;;
    --color | --message-format) shift ;;
    --lib | --bins | --doc | --examples | --benches) units+=("$1") ;;
    --tests | --all-targets) units+=(--lib --bins each) ;;
    --test | --bin | --example | --bench) units+=("$1 $2") && shift ;;
    --test=* | --bin=*) units+=("${1/=/ }") ;;
    -p | --package | --exclude | --manifest-path | -F | --features | -j | --jobs | --profile | \
        --target | --target-dir | --config | -Z) flags+=("$1" "$2") && shift ;;
    -*) flags+=("$1") ;;
    *) passed+=("$1") && has_filter=1 ;;
    esac
    shift
done
while [ $# -gt 0 ]; do
    case $1 in
    -- | -q | --quiet | --nocapture | --no-capture | --show-output | --test-threads=* | --format=*) ;;
    --test-threads | --format) shift ;;
    --skip=* | --exact | [!-]*) passed+=("$1") && has_filter=1 ;;
    *) passed+=("$1") ;;
    esac
    shift
done

[ ${#units[@]} -gt 0 ] || units=(--lib --bins each --doc)
echo "handrail: began $HANDRAIL_ROOT" >>"$report"
wanted=()
while read -r unit; do
    cargo_wants "$unit" && wanted+=("$unit") && echo "handrail: found $unit" >>"$report"
done < <(for unit in "${units[@]}"; do if [ "$unit" = each ]; then integration_tests; else echo "$unit"; fi; done)
for unit in "${wanted[@]}"; do
    cargo_wants "$unit"
    # Our filters cannot be combined with the command's own.
    if [ -n "$has_filter" ]; then options=(); elif [ ${#options[@]} -gt 0 ]; then options+=(--exact); fi
    echo "handrail: unit $unit"
    # shellcheck disable=SC2086
    "${cargo[@]}" test "${flags[@]}" $unit --no-fail-fast --message-format=json-render-diagnostics \
        -- "${passed[@]}" "${options[@]}"
    printf '\nhandrail: status %s\n' $?
done >>"$report" 2>&1
echo 'handrail: done' >>"$report"
grep -v '^{"reason"' "$report" | tail -c 3000
exit 0
