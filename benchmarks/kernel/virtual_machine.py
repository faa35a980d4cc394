"""Boots Debian's kernel under qemu, and runs one command in it."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

PROGRAMS = "qemu-system-x86_64", "apt-get", "dpkg-deb", "depmod", "modprobe"
_LONGEST_S = 3600
_BOOT_MODULES = "virtio_pci", "9pnet_virtio", "9p"
# With -icount, the guest's clock counts a nanosecond for each instruction. So its timing is that
# of a slow computer, however slow the emulation is.
_QEMU = (
    "-accel tcg -icount shift=0 -cpu Nehalem -smp 1 -m 3072 -nic none -no-reboot -nodefaults -display none"
)

_INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o ro,cache=loose,$options host /host
/busybox mount -t tmpfs run /host/run
/busybox mkdir /host/run/out /host/run/tmp
/busybox mount -t 9p -o $options out /host/run/out
/busybox cp /start /host/run/start
exec /busybox switch_root /host /bin/sh /run/start
"""
_START = """
export PATH=/usr/sbin:/usr/bin HOME=/run/tmp TMPDIR=/run/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={path}
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
# Docker limits swap only if it is itself in a cgroup below the root, as under systemd.
echo +cpu +memory > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/system && echo $$ > /sys/fs/cgroup/system/cgroup.procs
printf '#!/bin/sh\\nexec /usr/sbin/modprobe --dirname %s "$@"\\n' {tree} > /run/modprobe
chmod +x /run/modprobe
echo /run/modprobe > /proc/sys/kernel/modprobe
hostname guest
ip link set lo up
cd {folder} && {command}
echo o > /proc/sysrq-trigger
sleep 60
"""


def _output(*command: str | Path, **options) -> str:
    return subprocess.check_output(command, text=True, **options)


def _fetch_kernel() -> tuple[Path, str]:
    """Unpacks the kernel and BusyBox from this machine's own mirror. Returns their folder and the version."""
    package = re.findall(r"linux-image-\d\S+", _output("apt-cache", "depends", "linux-image-amd64"))[0]
    tree, version = platformdirs.user_cache_path("fedrig") / package, package.removeprefix("linux-image-")
    if not (tree / "lib/modules" / version / "modules.dep").exists():
        tree.mkdir(parents=True, exist_ok=True)
        _output("apt-get", "download", "--quiet=2", package, "busybox-static", cwd=tree)
        for archive in tree.glob("*.deb"):
            _output("dpkg-deb", "--extract", archive, tree)
            archive.unlink()
        _output("depmod", "--basedir", tree, version)
    return tree, version


def _pack_initramfs(tree: Path, version: str, start: str, folder: Path) -> Path:
    finding = "modprobe", "--dirname", tree, "--set-version", version, "--show-depends", "--all"
    modules = dict.fromkeys(line.split()[1] for line in _output(*finding, *_BOOT_MODULES).splitlines())
    files = {f"modules/{order:02}.ko": Path(module).read_bytes() for order, module in enumerate(modules)}
    busybox = tree / "bin/busybox"
    files |= {"busybox": busybox.read_bytes(), "init": _INIT.encode(), "start": start.encode()}
    for name in (folders := ("host", "modules")):
        (folder / name).mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)
    archive = folder / "initramfs.cpio"
    _output(
        busybox, "cpio", "-o", "-H", "newc", "-F", archive, input="\n".join([*folders, *files]), cwd=folder
    )
    return archive


def run_in_guest(command: Sequence[str], scratch: Path) -> Path:
    """Runs the command as root, in the present folder. Returns the folder that it knew as /run/out."""
    (tree, version), out = _fetch_kernel(), scratch / "out"
    out.mkdir()
    words = {"tree": tree, "folder": Path.cwd(), "path": ":".join(sys.path)}
    quoted = {name: shlex.quote(str(word)) for name, word in words.items()}
    initramfs = _pack_initramfs(tree, version, _START.format(command=shlex.join(command), **quoted), scratch)
    subprocess.run(
        [
            *("qemu-system-x86_64", *_QEMU.split(), "-serial", "stdio"),
            *("-kernel", tree / f"boot/vmlinuz-{version}", "-initrd", initramfs),
            *("-append", "console=ttyS0 quiet panic=-1"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-virtfs", f"local,path={out},mount_tag=out,security_model=none"),
        ],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=True,
        timeout=_LONGEST_S,
    )
    return out
