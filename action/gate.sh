#!/usr/bin/env bash
# Measures a suite on the checked-out commit and on its base, and prints the comparison as Markdown.
# It exits as `baremeter diff` does, or as `run` did if that failed. Its argument is a folder for the logs.
# SUITE, BASE and BUILD are the inputs that action.yml describes.
set -euo pipefail
suite=${SUITE:-baremeter.toml}
base=${BASE:-HEAD^1}
mkdir -p "$1"
logs=$(realpath "$1")
rm -f "$logs/base.log" "$logs/branch.log"
cd "$(git rev-parse --show-toplevel)"

# measure NAME: its table goes to the job's own output.
measure() {
    bash -ec "${BUILD:-}" >&2 && baremeter run --suite "$suite" --log "$logs/$1.log" --junit "$logs/$1.xml" >&2
}

status=0
measure branch || status=$?
if [ ! -s "$logs/branch.log" ]; then
    echo "The suite could not be run; the job's output says why."
    exit $((status ? status : 3))
fi

# A CI job's clone is shallow.
if ! commit=$(git rev-parse --quiet --verify "$base^{commit}"); then
    case $base in
    HEAD*) git fetch --quiet --deepen=1 origin "$(git rev-parse HEAD)" && commit=$(git rev-parse --verify "$base") ;;
    *) git fetch --quiet --depth=1 origin "$base" && commit=$(git rev-parse FETCH_HEAD) ;;
    esac
fi
tree=$(mktemp -d)
git worktree add --quiet --detach "$tree" "${commit:?the base cannot be fetched}"
trap 'git worktree remove --force "$tree"' EXIT
if [ ! -e "$tree/$suite" ]; then
    echo "The base has no suite yet, so there is nothing to compare."
    exit "$status"
fi
# A benchmark that fails on the base must not keep its cure from being merged. `diff` remarks on it.
(cd "$tree" && git submodule --quiet update --init --recursive && measure base) || true

if [ "$status" = 1 ]; then
    printf "Some expectations have failed; the job's output names them.\n\n"
fi
baremeter diff "$logs/base.log" "$logs/branch.log" --suite "$suite" --format markdown
exit "$status"
