package reset

import (
	"path"
	"slices"
	"strings"
)

const longestPath = 1024

// systemPaths may not be deleted, nor may what holds them.
var systemPaths = strings.Fields(`
	/bin /home /lib /lib32 /lib64 /media /mnt /opt /opt/bin /root /sbin /snap /srv /tmp
	/etc/apt /etc/default /etc/dhcp /etc/fstab /etc/group /etc/hosts /etc/netplan /etc/network
	/etc/NetworkManager /etc/pam.d /etc/passwd /etc/pki /etc/pki/ca-trust /etc/pki/tls /etc/resolv.conf
	/etc/security /etc/shadow /etc/ssl/certs /etc/ssl/private /etc/sudoers /etc/sudoers.d
	/etc/sysconfig /etc/sysctl.d /etc/systemd/network /etc/systemd/system
	/run/lock /run/systemd /run/user
	/usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /usr/sbin /usr/share /usr/src
	/usr/local/bin /usr/local/etc /usr/local/lib /usr/local/sbin /usr/local/share
	/var/backups /var/cache /var/home /var/lib/apt /var/lib/dpkg /var/lib/rpm /var/lib/systemd /var/lock
	/var/log /var/mail /var/opt /var/roothome /var/run /var/spool /var/tmp /var/usrlocal /var/www`)

// systemTrees may not be deleted, nor may anything in them.
var systemTrees = strings.Fields(`/boot /dev /proc /sys /etc/ssh /lib /lib64 /usr/lib /usr/lib64`)

// movableSystemPaths are often links to another disk, so the host is asked where they lead.
var movableSystemPaths = strings.Fields(`/home /opt /root /usr/local /var/lib /var/log`)

// checkSpelling accepts a path that means the same wherever it is read. After a link, ".." does not.
func checkSpelling(name, p string) error {
	switch {
	case len(p) > longestPath:
		return refuse(p, "%s is longer than %d bytes", name, longestPath)
	case !path.IsAbs(p):
		return refuse(p, "%s is %q, which is not an absolute path", name, p)
	case strings.Contains(p, "\x00"), slices.Contains(strings.Split(p, "/"), ".."):
		return refuse(p, "%s is %q: the path must not contain .. or a NUL character", name, p)
	}
	return nil
}

func checkDeletable(name, p string) error {
	if err := checkSpelling(name, p); err != nil {
		return err
	}
	if isSystemPath(path.Clean(p)) {
		return refuse(p, "%s is %q, which is or contains a system or home directory", name, p)
	}
	return nil
}

func isSystemPath(p string) bool {
	holds := func(system string) bool { return isInside(system, p) }
	return slices.ContainsFunc(systemPaths, holds) || slices.ContainsFunc(systemTrees, holds) || isInsideAny(p, systemTrees) ||
		path.Dir(p) == "/home" || path.Dir(p) == "/var/home" || slices.Contains(strings.Split(p, "/"), ".ssh")
}
