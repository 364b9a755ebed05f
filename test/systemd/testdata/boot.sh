#!/bin/sh
# Boots systemd with the folder $1 as its root. The test runs this as process 1 of new
# user, mount, PID, network, UTS, IPC and cgroup namespaces, so it has no rights on the host.
# The root keeps /etc, /var, /root and /usr/local between boots, and gets the host's programs.
set -eu
root=$1
mount --make-rprivate /
mount --bind "$root" "$root"
cd "$root"
mkdir -p dev etc/pam.d etc/systemd/system home local/bin proc root run sys tmp usr var/lib var/log var/tmp
mount --rbind /usr usr
mount -o remount,bind,ro usr
mount --bind local usr/local
for folder in bin sbin lib lib64; do ln -sfn "usr/$folder" "$folder"; done
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
	touch "dev/$device"
	mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

if [ ! -e etc/machine-id ]; then
	tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
	echo root:x:0:0::/root:/bin/sh >etc/passwd
	echo root:x:0: >etc/group
	printf '%s required pam_permit.so\n' auth account session >etc/pam.d/runuser
	printf '%s: files\n' passwd group hosts >etc/nsswitch.conf
	ln -s ../usr/lib/os-release etc/os-release
	# These have nothing to do here, and some are slow.
	for unit in getty.target ldconfig.service systemd-hwdb-update.service systemd-journal-catalog-update.service \
		systemd-firstboot.service systemd-logind.service timers.target; do
		ln -s /dev/null "etc/systemd/system/$unit"
	done
fi

pivot_root . home
umount --lazy /home
mount --make-rshared /
exec env -i container=soe-test /usr/lib/systemd/systemd --unit multi-user.target
