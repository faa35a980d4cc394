#!/bin/bash
# A two-node Kubernetes cluster on one Linux machine (root, cgroup v1), for fedrig's tests.
#
#   cluster.sh up WORK                 fetch what is missing, start, wait for two Ready nodes
#   cluster.sh down WORK               end everything; keeps WORK/tools and WORK/images
#   cluster.sh run WORK CMD...         run a command where the API is in reach, with an administrator's kubeconfig
#   cluster.sh import WORK IMAGE       copy one of Docker's images to both nodes
#   cluster.sh kill WORK NODE          cut n1 or n2 dead, pods and all
#   cluster.sh revive WORK NODE        start it again
#
# Needs micromamba, gcc, openssl, iproute2, iptables, containerd and runc (Debian's).
# Each host has its own net, mount, pid, ipc, uts and cgroup namespaces. None has a route out.
# Its credentials suit tests only.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,13s/^# \?//p' "$0" >&2; exit 2; }
SELF=$(realpath "$0") CMD=$1 W=$(realpath -m "$2"); shift 2
S=$W/state PKI=$W/state/pki NODES="n1 n2" NET=10.77.0 API=https://10.77.0.10:6443
CG=fedrig-k8s-$(printf %s "$W" | cksum | cut -d' ' -f1)
export PATH=$W/tools/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

die() { echo "cluster.sh: $*" >&2; exit 1; }
await() { # seconds, command
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do [ $SECONDS -lt $end ] || die "timed out: $* (logs: $S/*/log)"; sleep 0.2; done
}
hierarchies() { find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d; }
pid() { # a host's init, only while it is still ours
  local p; p=$(cat "$S/$1/pid") && grep -q ":/$CG/$1\b" "/proc/$p/cgroup" && echo "$p"
}
net() { local p; p=$(pid "$1") || die "$1 is not running"; shift; nsenter -t "$p" -n "$@"; }
enter() { local p; p=$(pid "$1") || die "$1 is not running"; shift; nsenter -t "$p" -n -m -p -u -i -C "$@"; }
kc() { net cp kubectl --kubeconfig "$PKI/admin.conf" --cache-dir "$S/cache" "$@"; }

import_image() {
  local h loading=()
  docker save "$1" >"$S/image.tar"
  for h in $NODES; do enter "$h" ctr -n k8s.io images import "$S/image.tar" >/dev/null & loading+=($!); done
  for h in "${loading[@]}"; do wait "$h"; done
  rm "$S/image.tar"
}

archive() { # name, entry point: images/NAME/root becomes images/NAME.tar, tagged localhost/NAME:1
  local d=$W/images/$1
  tar -C "$d/root" -cf "$d/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/sbin:/bin"],"Cmd":["%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$2" "$(sha256sum <"$d/layer.tar" | cut -d' ' -f1)" >"$d/config.json"
  printf '[{"Config":"config.json","RepoTags":["localhost/%s:1"],"Layers":["layer.tar"]}]' "$1" >"$d/manifest.json"
  tar -C "$d" -cf "$d.tar" manifest.json config.json layer.tar; rm -r "$d"
}

prepare() {
  [ -x "$W/tools/bin/prometheus" ] || MAMBA_ROOT_PREFIX=$W/mamba micromamba create -qy -p "$W/tools" \
    -c conda-forge --override-channels kubernetes-{server,node,client}=1.34 etcd cni-plugins coredns prometheus
  if [ ! -f "$W/images/pause.tar" ]; then
    mkdir -p "$W/images/pause/root"
    gcc -Os -static -s -xc -o "$W/images/pause/root/pause" - <<'C'
#include <signal.h>
#include <unistd.h>
static void quit(int s) { _exit(0); }
int main(void) { signal(SIGINT, quit); signal(SIGTERM, quit); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
C
    archive pause /pause
  fi
}

credentials() {
  mkdir -m 700 "$PKI"
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) u token
  "${new[@]}" -subj /CN=fedrig-ca -keyout "$PKI/ca.key" -out "$PKI/ca.crt" 2>/dev/null
  "${new[@]}" -subj /CN=apiserver -keyout "$PKI/api.key" -out "$PKI/api.crt" -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$NET.10,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl genrsa -out "$PKI/sa.key" 2048 2>/dev/null
  for u in admin $NODES; do
    token=$(openssl rand -hex 16)
    if [ "$u" = admin ]; then echo "$token,admin,admin,system:masters"; else echo "$token,system:node:$u,$u,system:nodes"; fi >>"$PKI/tokens.csv"
    cat >"$PKI/$u.conf" <<Y
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {server: "$API", certificate-authority: "$PKI/ca.crt"}}],
 users: [{name: u, user: {token: "$token"}}]}
Y
    sed -i '1i ---' "$PKI/$u.conf"
  done
}

cgroup() { # create one, in every hierarchy
  local h f
  for h in $(hierarchies); do
    mkdir -p "$h/$1"
    if [ -f "$h/cpuset.mems" ]; then for f in cpuset.cpus cpuset.mems; do cat "$h/$f" >"$h/$1/$f"; done; fi
  done
}
join() { local h; for h in $(hierarchies); do echo $BASHPID >"$h/$1/cgroup.procs"; done; }

start() { # hub, cp, n1 or n2
  local h=$1 p n
  mkdir -p "$S/$h"/{lib,log,cg,mask}; cgroup "$CG/$h"
  (join "$CG/$h"; cd /; exec env -i setsid unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child \
    --mount-proc --propagation slave /bin/bash "$SELF" _init "$W" "$h") </dev/null >"$S/$h/log/init.log" 2>&1 &
  p=$!; disown
  await 10 pgrep -P $p -f " _init "; pgrep -P $p >"$S/$h/pid"
  net "$h" ip link set lo up
  if [ "$h" = hub ]; then net hub ip link add br0 up type bridge; return; fi
  net hub ip link del "$h" 2>/dev/null || true
  net hub ip link add "$h" type veth peer name eth0 netns "$(pid "$h")"
  net hub ip link set "$h" master br0 up
  n=${h#n}; [ "$h" != cp ] || n=0
  net "$h" ip link set eth0 address "02:77:00:00:00:1$n" up
  net "$h" ip addr add "$NET.1$n/24" dev eth0
  for n in $NODES; do [ "$n" = "$h" ] || net "$h" ip route add "10.78.${n#n}.0/24" via "$NET.1${n#n}"; done
}

isolate() { # inside a new host: hide or lock whatever belongs to the machine
  local d=$S/$1 h kv f
  [ $$ = 1 ] || die "_init is internal"
  mount -n -t tmpfs tmpfs /run # the shims' sockets have a fixed place under /run/containerd
  mount --bind "$d/lib" /var/lib; mount --bind "$d/log" /var/log
  hostname "$1"
  printf '127.0.0.1 localhost\n%s cp\n%s n1\n%s n2\n' $NET.1{0,1,2} >"$d/mask/hosts"; : >"$d/mask/resolv.conf"
  for f in hosts resolv.conf; do mount --bind "$d/mask/$f" "/etc/$f"; done
  # /sys is read-only, and /sys/fs/cgroup shows this host's own cgroup as the root.
  mount -t tmpfs tmpfs "$d/cg"
  for h in $(hierarchies); do mkdir "$d/cg/${h##*/}"; mount --bind "$h/$CG/$1" "$d/cg/${h##*/}"; done
  find /sys/fs/cgroup -maxdepth 1 -type l -exec cp -P -t "$d/cg" {} +
  umount -l /sys; mount -t sysfs sysfs /sys; mount -o remount,bind,ro /sys
  mount --move "$d/cg" /sys/fs/cgroup
  cgroup system; join system
  # /proc/sys is read-only but for net; kubelet finds the values it wants in plain files.
  mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net; mount -o remount,bind,ro /proc/sys
  for kv in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    f=${kv%=*}; echo "${kv#*=}" >"$d/mask/${f##*/}"; mount --bind "$d/mask/${f##*/}" "/proc/sys/$f"
  done
  mount --make-rshared /
}
daemon() { "$@" >>"/var/log/$1.log" 2>&1 & }

control_plane() {
  daemon etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NET.10 --bind-address $NET.10 \
    --tls-cert-file "$PKI/api.crt" --tls-private-key-file "$PKI/api.key" --token-auth-file "$PKI/tokens.csv" \
    --client-ca-file "$PKI/ca.crt" --authorization-mode Node,RBAC --service-cluster-ip-range 10.96.0.0/24 --allow-privileged \
    --service-account-key-file "$PKI/sa.key" --service-account-signing-key-file "$PKI/sa.key" \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$PKI/api.crt" --kubelet-client-key "$PKI/api.key"
  api_ready
  local common=(--kubeconfig "$PKI/admin.conf" --leader-elect=false --secure-port 0)
  daemon kube-controller-manager "${common[@]}" --service-account-private-key-file "$PKI/sa.key" --root-ca-file "$PKI/ca.crt" \
    --flex-volume-plugin-dir /var/lib/flex
  daemon kube-scheduler "${common[@]}"
  # Cluster names only: nothing is forwarded.
  printf '.:53 {\n bind %s\n errors\n kubernetes cluster.local in-addr.arpa {\n  kubeconfig %s c\n }\n}\n' \
    $NET.10 "$PKI/admin.conf" >/var/lib/Corefile
  daemon coredns -conf /var/lib/Corefile
}
api_ready() { await 400 kubectl --kubeconfig "$PKI/admin.conf" --request-timeout 2s get --raw /readyz; }

node() {
  local i=${1#n} bin
  bin=$(dirname "$(find "$W/tools" -name host-local -type f | head -1)")
  mkdir -p /var/lib/cni-conf; echo 1 >/proc/sys/net/ipv4/ip_forward
  cat >/var/lib/cni-conf/10-pods.conflist <<J
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.78.$i.0/24"}}]}
J
  cat >/var/lib/containerd.toml <<T
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # without CAP_SYS_RESOURCE a score cannot be lowered
disable_apparmor = true
disable_hugetlb_controller = true
containerd.snapshotter = "overlayfs"
cni.bin_dir = "$bin"
cni.conf_dir = "/var/lib/cni-conf"
T
  cat >/var/lib/kubelet.yaml <<Y
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/flex
nodeLeaseDurationSeconds: 8
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
evictionHard: {memory.available: 100Mi}
authentication: {x509: {clientCAFile: "$PKI/ca.crt"}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NET.10]
clusterDomain: cluster.local
Y
  daemon containerd --config /var/lib/containerd.toml
  await 30 ctr version
  ctr -n k8s.io images import "$W/images/pause.tar"
  api_ready
  daemon kubelet --config /var/lib/kubelet.yaml --kubeconfig "$PKI/$1.conf" --node-ip "$NET.1${1#n}"
  ip route add 10.96.0.0/24 dev eth0
  # The zeros keep it off the machine-wide conntrack limits.
  daemon kube-proxy --kubeconfig "$PKI/admin.conf" --proxy-mode iptables --cluster-cidr 10.78.0.0/16 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
}

stop() { # end, by id, every process in one of our cgroups, then remove it
  local h p end=$((SECONDS + 30))
  for h in $(hierarchies); do
    while [ -d "$h/$1" ]; do
      for p in $(find "$h/$1" -name cgroup.procs -exec cat {} +); do kill -KILL "$p" 2>/dev/null || true; done
      find "$h/$1" -depth -type d -delete 2>/dev/null || sleep 0.1
      [ $SECONDS -lt $end ] || die "cannot remove $h/$1"
    done
  done
}
a_node() { [[ " $NODES " == *" ${1:-none} "* ]] || die "name one of: $NODES"; }

case $CMD in
up)
  [ -d /sys/fs/cgroup/cpu ] || die "needs cgroup v1"
  [ ! -e "$S" ] || die "$S exists: run down first"
  mkdir -p "$W"; prepare; mkdir "$S"
  touch "$S/$CG" # which lets `down` delete this folder
  credentials; cgroup "$CG"
  for h in hub cp $NODES; do start "$h"; done
  for h in $NODES; do await 450 kc wait --for condition=Ready "node/$h" --timeout 10s; done
  await 60 kc get serviceaccount default
  kc get nodes -o wide ;;
down) stop "$CG"; [ ! -f "$S/$CG" ] || rm -rf --one-file-system "$S" ;;
run) p=$(pid cp) || die "cp is not running"
  KUBECONFIG=$PKI/admin.conf KUBECACHEDIR=$S/cache exec nsenter -t "$p" -n "$@" ;;
import) import_image "$1" ;;
kill) a_node "$@"; net hub ip link set "$1" down; stop "$CG/$1" ;;
revive) a_node "$@"; ! pid "$1" >/dev/null 2>&1 || die "$1 is running"; start "$1" ;;
_init)
  export HOME=/var/lib; isolate "$1"
  [ "$1" = hub ] || await 20 sh -c 'ip route | grep -q "^10.78"'
  case $1 in cp) control_plane ;; n*) node "$1" ;; esac
  sleep infinity & wait ;;
*) die "unknown command: $CMD" ;;
esac
