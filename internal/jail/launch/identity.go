package launch

import "syscall"

// lastCapability is CAP_CHECKPOINT_RESTORE, the last one of Linux 5.12.
const lastCapability = 40

// outerIdentity says how init becomes root in its namespace.
//
// Root maps every id, so that chown and apt-get's drop of privileges work. Only a parent can write
// such a map, so Go forks in full to let it. A plain user has one id to give, which init can map by
// itself: it only needs its capabilities to outlast the exec. That allows a vfork, which
// neither copies Postern's page tables nor makes it fault on each page again.
func outerIdentity() (*syscall.SysProcAttr, error) {
	if syscall.Geteuid() == 0 {
		return everyID()
	}
	all := make([]uintptr, lastCapability+1)
	for i := range all {
		all[i] = uintptr(i)
	}
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_VFORK | syscall.CLONE_VM, AmbientCaps: all}, nil
}

// InnerIdentity maps init's ids back to those of the user who started Postern. Unless that is
// root, the command loses its capabilities when it is executed.
func InnerIdentity(uid, gid int) (*syscall.SysProcAttr, error) {
	if uid == 0 {
		return everyID()
	}
	return &syscall.SysProcAttr{
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: 0, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: 0, Size: 1}},
	}, nil
}

// everyID maps each id of the caller's own namespace to itself. In a container that is not all ids.
func everyID() (*syscall.SysProcAttr, error) {
	uids, err := ownIDs("/proc/self/uid_map")
	if err != nil {
		return nil, err
	}
	gids, err := ownIDs("/proc/self/gid_map")
	if err != nil {
		return nil, err
	}
	setgroups, err := read("/proc/self/setgroups")
	return &syscall.SysProcAttr{UidMappings: uids, GidMappings: gids, GidMappingsEnableSetgroups: setgroups == "allow\n"}, err
}

// ownIDs reads a map, each of whose lines has three numbers.
func ownIDs(path string) ([]syscall.SysProcIDMap, error) {
	text, err := read(path)
	var ids []syscall.SysProcIDMap
	var line []int
	for n, i := -1, 0; i < len(text); i++ {
		if digit := int(text[i] - '0'); digit <= 9 {
			n = max(n, 0)*10 + digit
		} else if n >= 0 {
			line, n = append(line, n), -1
		}
		if len(line) == 3 {
			ids, line = append(ids, syscall.SysProcIDMap{ContainerID: line[0], HostID: line[0], Size: line[2]}), nil
		}
	}
	return ids, err
}

// read returns a file of /proc.
func read(path string) (string, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return "", failed("open "+path, err)
	}
	defer syscall.Close(fd)
	var text []byte
	for part := make([]byte, 1024); ; {
		n, err := syscall.Read(fd, part)
		if n <= 0 {
			return string(text), failed("read "+path, err)
		}
		text = append(text, part[:n]...)
	}
}
