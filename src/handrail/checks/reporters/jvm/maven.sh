# Makes Maven run the tests of every module afresh. It still fails in the end if one of them did.
[ -n "$HANDRAIL_RESULTS" ] || return 0
case " $* " in *" test "* | *" package "* | *" verify "* | *" install "*) ;; *) return 0 ;; esac
results=$HANDRAIL_RESULTS
unset HANDRAIL_RESULTS # A runner that a test starts is left alone.

built() {
    find . \( -name src -o -name node_modules -o -name .git \) -prune -o "$@"
}

# Maven keeps the classes and resources of files that are gone.
if mkdir "$results.maven" 2>/dev/null; then
    for name in classes test-classes maven-status; do
        built -path "*/target/$name" -prune -exec rm -rf {} +
    done
fi
"$program" --fail-at-end -Dmaven.test.failure.ignore=true -Dsurefire.skipAfterFailureCount=0 \
    -Dmaven.build.cache.enabled=false -Ddevelocity.cache.local.enabled=false "$@" || exit
# Told to ignore failures, Surefire ignores a crash too.
grep -qE 'forked VM terminated|error in the forked process|was a timeout' "$results.log" && exit 1
failed=$(built -name 'TEST-*.xml' -newer "$results.stamp" -exec grep -lE '<(failure|error)[ >/]' {} +)
[ -z "$failed" ]
exit
