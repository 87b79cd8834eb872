# Runs `go test` on the wanted packages, with its JSON going to the report.
[ "$1" = test ] && [ -n "$HANDRAIL_RESULTS" ] || return 0
case " $* " in *" -c "* | *" -list"* | *" -h "* | *" -C "*) return 0 ;; esac
shift
. "$HANDRAIL_RESULTS.functions"
report=$HANDRAIL_RESULTS/go
# A runner that a test starts is left alone.
unset HANDRAIL_RESULTS
PATH=${PATH//"$HANDRAIL_SHIMS:"/}

flags=() building=() patterns=() passed=()
while [ $# -gt 0 ]; do
    flag=${1#-}
    flag=${flag#-}
    case $1 in -*) ;; *) flag= ;; esac
    case $flag in
    '') patterns+=("$1") ;;
    args) passed=("$@") && break ;;
    failfast | json | update | count=* | coverprofile=* | shuffle=*) ;;
    count | coverprofile | shuffle) shift ;;
    tags=* | mod=* | modfile=*) building+=("$1") ;;
    tags | mod | modfile) building+=("$1" "$2") && shift ;;
    asmflags | bench | benchtime | covermode | coverpkg | cpu | exec | gcflags | ldflags | o | p | \
        parallel | run | skip | timeout | vet) flags+=("$1" "$2") && shift ;;
    *) flags+=("$1") ;;
    esac
    shift
done

run() {
    "$program" test "${building[@]}" "${flags[@]}" -json -count=1 "$@" "${passed[@]}" >>"$report" 2>&1
}

format='{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Dir}}{{end}}'
packages=$("$program" list -e -find -f "$format" "${building[@]}" "${patterns[@]}") || exit
echo 'handrail: began' >>"$report"
together=()
while read -r package folder; do
    unit=${folder#"$HANDRAIL_ROOT"}
    unit=${unit#/}
    [ -n "$package" ] && go_wants "${unit:-.}" || continue
    echo "handrail: package $package ${unit:-.}" >>"$report"
    # A filter holds for every package of a command, so a package that has one runs alone.
    if [ ${#options[@]} -gt 0 ]; then run "${options[@]}" "$package" </dev/null; else together+=("$package"); fi
done <<<"$packages"
[ ${#together[@]} -eq 0 ] || run "${together[@]}"
echo 'handrail: done' >>"$report"
tail -c 3000 "$report"
exit 0
