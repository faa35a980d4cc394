#!/bin/sh
# Runs fedrig as whoever owns the results folder, so that they can delete what it writes.
set -eu
if [ ! -d runs ] || [ "$(id -u)" != 0 ]; then
    exec python -P -m fedrig "$@"
fi
# A clone made under a strict umask gives an image that only root can read.
find /opt/fedrig ! -perm -o+r -exec chmod a+rX {} +
# tc needs NET_ADMIN (bit 12), and it is the only capability that is handed on.
capabilities=""
if [ $((0x$(sed -n 's/^CapEff:[[:space:]]*//p' /proc/self/status) >> 12 & 1)) = 1 ]; then
    capabilities="--inh-caps +net_admin --ambient-caps +net_admin"
fi
exec setpriv --reuid "$(stat -c %u runs)" --regid "$(stat -c %g runs)" --clear-groups $capabilities \
    python -P -m fedrig "$@"
