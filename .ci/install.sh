# shellcheck shell=bash
# Installs programs, for the scripts beside this file.

install_packages() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "$@"
}

# need PROGRAM:PACKAGE…
need() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" > /dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# Installs packages until the script ends, into $conda_prefix. Ordinary users can reach that, as the tests need.
from_conda_forge() {
    command -v micromamba > /dev/null || { echo "install micromamba, to fetch $*" >&2; exit 1; }
    conda_folder=$(mktemp -d)
    trap 'rm -rf "$conda_folder"' EXIT
    chmod 755 "$conda_folder"
    conda_prefix="$conda_folder/prefix"
    micromamba create --yes --quiet --prefix "$conda_prefix" --channel conda-forge "$@"
}

# What `.ci/outside` needs, but for Gitea and SeaweedFS.
install_outside_programs() {
    local PATH="$PATH:/usr/sbin"
    need curl:curl jq:jq haproxy:haproxy pgbouncer:pgbouncer promtool:prometheus python3:python3 npm:npm openssl:openssl git:git \
        chromium:chromium make:make git-lfs:git-lfs ssh-keygen:openssh-client
    python3 -c 'import ensurepip' 2> /dev/null || install_packages python3-venv
    [ -d target/tools/python ] || python3 -m venv target/tools/python
    target/tools/python/bin/pip install --quiet --disable-pip-version-check --requirement tests/outside/requirements.txt
    # It asks for an older cryptography than the others allow, and works with theirs.
    target/tools/python/bin/pip install --quiet --disable-pip-version-check --no-deps schemapin==1.3.0
    target/tools/python/bin/python -c 'import fencepost' 2> /dev/null ||
        target/tools/python/bin/pip install --quiet --disable-pip-version-check --editable sdk/python
    install_node_modules tests/outside/agents tests/outside/oidc web sdk/typescript
    tests/outside/stand_ins/github/fetch_descriptions
}

# install_node_modules FOLDER…
install_node_modules() {
    local folder
    for folder in "$@"; do
        [ "$folder/node_modules/.package-lock.json" -nt "$folder/package-lock.json" ] || (cd "$folder" && npm ci --no-audit --no-fund)
    done
}
