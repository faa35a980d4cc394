#!/bin/sh
# Runs fedrig as FEDRIG_USER (UID:GID), or else as whoever owns the results folder, so that they can delete
# what it writes.
set -eu
user=${FEDRIG_USER:-$([ ! -d runs ] || stat -c %u:%g runs)}
while read -r name value _; do
    case $name in Uid:) own_uid=$value ;; CapEff:) held=$((0x$value)) ;; esac
done </proc/self/status
if [ -z "$user" ] || [ "$own_uid" != 0 ]; then
    exec python -P -m fedrig "$@"
fi
# The container's own node takes the host's mode, which may admit only root.
chmod a+rw /dev/net/tun 2>/dev/null || true
# Only two capabilities are handed on: NET_ADMIN (bit 12) for tc, and SYS_NICE (bit 23) for the delay line.
kept=""
[ $((held >> 12 & 1)) = 0 ] || kept="+net_admin"
[ $((held >> 23 & 1)) = 0 ] || kept="${kept:+$kept,}+sys_nice"
exec setpriv --reuid "${user%:*}" --regid "${user#*:}" --clear-groups \
    ${kept:+--inh-caps $kept --ambient-caps $kept} python -P -m fedrig "$@"
