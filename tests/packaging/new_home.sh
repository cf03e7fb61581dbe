# Moves a script of the manual's commands to a new home, and gives it checks. For bash to source.
set -Eeuo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND" >&2' ERR

HOME=$(mktemp -d)
cd "$HOME"
unset "${!KILN_@}" "${!XDG_@}"
export KILN_DIR=$HOME/cache
trap 'command kiln stop >/dev/null 2>&1; rm -rf "$HOME"' EXIT

# says PATTERN COMMAND...: it succeeds, and prints that.
says() {
  local printed
  printed=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$printed" && return
  printf '%s\nFAILED: "%s" should say "%s"\n' "$printed" "${*:2}" "$1" >&2 && exit 1
}

# Prints the counters `compiles`, `fetched` and `hits`.
counts() { kiln stats --json | sed -nE 's/^  "(compiles|fetched|hits)": ([0-9]+).*/\2/p' | paste -sd' '; }

# Goes on with an empty store.
new_store() {
  kiln stop >/dev/null 2>&1
  KILN_DIR=$(mktemp -d -p "$HOME")
}
