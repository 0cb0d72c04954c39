#!/bin/bash
# Runs a command where Slurm 24.11 is installed, whichever version this machine has.
#
#   slurm/with-24.11.sh bash                  # a shell, in which devcluster.sh starts a 24.11 cluster
#   slurm/with-24.11.sh .venv/bin/pytest -m slurm
#
# The first call takes a few minutes to install a small Debian 13, from the mirror that apt uses, into
# /var/cache/uqjobs/debian-13. The command runs with that system's programs, and sees /tmp, /opt, your home folder and
# the current folder's parent. So a virtual environment works there, unless its Python is in /usr. Take a cluster
# down before the command ends.
#
# It needs root, Debian and debootstrap.
set -euo pipefail

fail() { echo "with-24.11: $*" >&2; exit 1; }

(($#)) || fail "usage: $0 COMMAND..."
((EUID == 0)) || fail "it needs root"
system=/var/cache/uqjobs/debian-13

install_system() {
    local mirror packages=(
        slurmctld slurmd slurm-client munge iproute2 slurmdbd mariadb-server
        g++ libbz2-1.0 libffi8 libreadline8t64 libsqlite3-0  # for Python and for torch's compiler
    )
    command -v debootstrap >/dev/null || fail "it needs debootstrap"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Component: main' | sed -n 1p)
    [[ $mirror ]] || fail "apt knows no Debian mirror; run apt-get update"
    echo "Installing Debian 13 into $system." >&2
    rm -rf --one-file-system "$system"
    # What debootstrap mounts goes away with the namespace, even if it is interrupted.
    unshare --mount debootstrap --variant=minbase --include="$(IFS=,; echo "${packages[*]}")" \
        trixie "$system" "$mirror" &>"$system.log" || fail "debootstrap failed; see $system.log"
    touch "$system/.installed"
}

# Runs in a mount namespace of its own, so that nothing stays mounted.
enter_system() {
    local system=$1 project=${PWD%/*} path
    shift
    for path in /dev /proc /sys /tmp /opt "$HOME" "${project:-$PWD}" /etc/hosts; do  # Slurm looks up this machine's name
        if [[ -d $path ]]; then mkdir -p "$system$path"; else touch "$system$path"; fi
        mount --rbind "$path" "$system$path"
    done
    exec chroot "$system" env --chdir="$PWD" "$@"
}

mkdir -p "${system%/*}"
(
    flock 9
    [[ -e $system/.installed ]] || install_system
) 9>"$system.lock"
exec unshare --mount bash -euc "$(declare -f enter_system); enter_system \"\$@\"" - "$system" "$@"
