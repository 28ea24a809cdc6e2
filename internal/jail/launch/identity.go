package launch

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// outerIdentity maps ids for init, which is root in its namespace. A plain user has only their own
// id to give it. Root maps every id, so that chown and apt-get's drop of privileges work.
func outerIdentity() (*syscall.SysProcAttr, error) {
	if os.Geteuid() == 0 {
		return everyID()
	}
	return &syscall.SysProcAttr{
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getegid(), Size: 1}},
	}, nil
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
	setgroups, err := os.ReadFile("/proc/self/setgroups")
	return &syscall.SysProcAttr{
		UidMappings: uids, GidMappings: gids, GidMappingsEnableSetgroups: string(setgroups) == "allow\n",
	}, err
}

func ownIDs(path string) ([]syscall.SysProcIDMap, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var ids []syscall.SysProcIDMap
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line) // the kernel writes three numbers
		first, _ := strconv.Atoi(fields[0])
		size, _ := strconv.Atoi(fields[2])
		ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
	}
	return ids, nil
}
