# Sourced by the other scripts: goes to the project's root, and builds outside it so that checkouts share the work.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ashore
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
command -v cargo >/dev/null || { echo "install Rust 1.95 or later from https://rustup.rs, then run this again" >&2; exit 1; }

# Makes a virtual environment with the packages in a requirements file, and prints its bin folder.
python_tools() {
  local environment=$cache/venv-$(cksum <"$1" | cut -d' ' -f1)
  if [ ! -f "$environment/ready" ]; then
    python3 -m venv --clear "$environment" >&2 &&
      "$environment/bin/pip" install --quiet --disable-pip-version-check -r "$1" >&2 &&
      touch "$environment/ready" || return
  fi
  echo "$environment/bin"
}
