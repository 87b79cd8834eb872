shim jvm/maven.sh mvn
shim jvm/gradle.sh gradle
# A wrapper is started by its path, so only a function can stand in for it.
function ./mvnw { (program=./mvnw && . "$HANDRAIL_REPORTERS/jvm/maven.sh"; exec "$program" "$@"); }
function ./gradlew { (program=./gradlew && . "$HANDRAIL_REPORTERS/jvm/gradle.sh"; exec "$program" "$@"); }

# The rest holds for a wrapper that a script starts too. Without its reports, no test is up to date.
export GRADLE_OPTS="$GRADLE_OPTS -Dorg.gradle.daemon=false -Dorg.gradle.caching=false"
find . \( -name src -o -name node_modules -o -name .git \) -prune \
    -o -path '*/build/test-results' -prune -exec rm -rf {} +
