# Prepares the build folder $1, which its tag keeps between the pairings of one check. $2 stands for
# the project's paths and CMake scripts. When it changes, only the object files may be used again.
mkdir -p "$1"
if [ "$(cat "$1/CACHEDIR.TAG" 2>/dev/null)" != "$2" ]; then
    find "$1" -name CMakeFiles -prune -o ! -type d -exec rm -f {} +
    echo "$2" >"$1/CACHEDIR.TAG"
    echo '*' >"$1/.gitignore"
fi
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
