# Runs `go test` on the wanted packages, with its JSON going to the report.
[ "$1" = test ] && [ -n "$HANDRAIL_RESULTS" ] || return 0
case " $* " in *" -c "* | *" -list"* | *" -h "* | *" -C "*) return 0 ;; esac
shift
. "$HANDRAIL_RESULTS.functions"
report=$HANDRAIL_RESULTS/go
profile=$HANDRAIL_RESULTS.profile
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

# The import path and the folder of each changed package of this module, whose lines are counted.
counted=
[ ${#go_changed[@]} -eq 0 ] ||
    counted=$("$program" list -e -find -f '{{if not .Error}}{{.ImportPath}} {{.Dir}}{{end}}' \
        "${building[@]}" "${go_changed[@]/#/$HANDRAIL_ROOT/}" 2>/dev/null)
[ -z "$counted" ] ||
    flags+=("-coverprofile=$profile" "-coverpkg=$(cut -d' ' -f1 <<<"$counted" | paste -sd, -)")

# Turns the profile into the rows that handrail/checks/coverage.py reads.
report_lines() {
    local package folder
    while read -r package folder; do
        folder=${folder#"$HANDRAIL_ROOT"}/
        package=$package/ folder=${folder#/} awk '
            index($0, ENVIRON["package"]) == 1 && $(NF - 1) > 0 {
                split(substr($0, length(ENVIRON["package"]) + 1), block, ":")
                split(block[2], at, /[.,]/)
                file = ENVIRON["folder"] block[1]
                if (!seen[file]++) print "watched\t" file "\t0\t0\ncode\t" file "\t0\t0"
                print ($NF ? "ran" : "code") "\t" file "\t" at[1] "\t" at[3]
            }' "$profile"
    done <<<"$counted" >>"$HANDRAIL_LINES"
}

run() {
    "$program" test "${building[@]}" "${flags[@]}" -json -count=1 "$@" "${passed[@]}" >>"$report" 2>&1
    [ -z "$counted" ] || report_lines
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
