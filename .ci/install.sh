# shellcheck shell=bash
# Installs Debian packages, for the scripts beside this file.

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

# Installs a package until the script ends, into $conda_prefix. Ordinary users can reach that, as the tests need.
from_conda_forge() {
    command -v micromamba > /dev/null || { echo "install micromamba, to fetch $1" >&2; exit 1; }
    conda_folder=$(mktemp -d)
    trap 'rm -rf "$conda_folder"' EXIT
    chmod 755 "$conda_folder"
    conda_prefix="$conda_folder/prefix"
    micromamba create --yes --quiet --prefix "$conda_prefix" --channel conda-forge "$1"
}
