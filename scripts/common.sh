# Sourced by the other scripts: goes to the project's root, and builds outside it so that checkouts share the work.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ashore
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
command -v cargo >/dev/null || { echo "install Rust 1.95 or later from https://rustup.rs, then run this again" >&2; exit 1; }

# AWS-LC times the processor for entropy as a process first uses TLS, which is a quarter of a small test on Postgres.
# Builds for tests leave that source out. Packages and the benchmark keep it.
build_for_tests() { export AWS_LC_SYS_NO_JITTER_ENTROPY=1; }

# Runs a command, and says how long it took.
phase() {
  local name=$1 started=$SECONDS
  shift
  "$@"
  echo "== $name: $((SECONDS - started)) s" >&2
}

# Installs packages from conda-forge in an environment of this name, and prints its folder.
conda_tools() {
  local environment=$cache/$1 installer
  shift
  if [ ! -f "$environment/ready" ]; then
    installer=$(command -v micromamba mamba conda | head -n 1)
    [ -n "$installer" ] || { echo "install micromamba to get $*, then run this again" >&2; return 1; }
    rm -rf "$environment"
    "$installer" create --quiet --yes --prefix "$environment" --override-channels --channel conda-forge "$@" >&2 &&
      touch "$environment/ready" || return
  fi
  echo "$environment"
}

# Prints a folder with DuckDB's library in lib and its shell in bin.
duckdb_tools() {
  local version=1.5.1
  conda_tools "duckdb-$version" "libduckdb=$version" "duckdb-cli=$version"
}

# Prints a folder that has MinIO, Azurite and Node in bin.
store_tools() {
  local folder
  folder=$(conda_tools stores minio-server nodejs=22) || return
  [ -x "$folder/bin/azurite-blob" ] || PATH=$folder/bin:$PATH npm install --silent --global --prefix "$folder" azurite@3.35.0 >&2 || return
  echo "$folder"
}

# Prints a program that starts Chromium: the machine's, or else the distribution's, unpacked.
chromium_program() {
  local folder=$cache/chromium
  command -v chromium || command -v chromium-browser || command -v google-chrome || {
    if [ ! -x "$folder/run" ]; then
      scripts/unpack "$folder" chromium fonts-liberation || return
      echo "<fontconfig><dir>$folder/usr/share/fonts</dir><dir>/usr/share/fonts</dir><cachedir>$folder/fonts</cachedir>
        <match><edit name='family' mode='append'><string>Liberation Sans</string></edit></match></fontconfig>" >"$folder/fonts.conf"
      printf '#!/bin/sh\nFONTCONFIG_FILE="%s" LD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$folder/fonts.conf" \
        "$(find "$folder" -type d -path '*/lib/*-linux-*' | paste -sd:)" "$folder/usr/lib/chromium/chromium" >"$folder/run"
      chmod +x "$folder/run"
    fi
    echo "$folder/run"
  }
}

# With the maturin and pip in the first folder, builds the wheel in the second and installs it in its `site`.
install_wheel() {
  local tools=$1 folder=$2
  shift 2
  "$tools/maturin" build --out "$folder" --auditwheel skip --compression-method stored "$@" >&2
  "$tools/pip" install --quiet --disable-pip-version-check --no-index --target "$folder/site" "$folder"/*.whl >&2
}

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
