# Sourced by the other scripts: `environment EXTRAS` installs the checkout into .venv and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

environment() {
  local python stamp="$root/.venv/installed-${1:-core}"
  if [ ! -x "$root/.venv/bin/pip" ]; then
    for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
      [ -n "$python" ] || { echo "stream-ctr needs Python 3.11 or later on PATH." >&2; return 1; }
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv "$root/.venv" >&2
  fi
  if ! cmp -s "$root/pyproject.toml" "$stamp"; then
    echo "Installing stream-ctr into $root/.venv ..." >&2
    "$root/.venv/bin/pip" install --quiet --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
  fi
  export PATH="$root/.venv/bin:$PATH"
}
