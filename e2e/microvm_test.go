package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/lab"
)

// On a busy machine an emulated guest misses timer ticks. Linux must neither panic over that at boot,
// nor report it amid a script's output.
const guestKernelFlags = "console=ttyS0 panic=-1 cryptomgr.notests no_timer_check nosoftlockup loglevel=1"

// guestInit takes its network from DHCP, serves /www, and runs each line from the console.
const guestInit = `#!/bin/sh
export PATH=/bin:/usr/bin CURL_CA_BUNDLE=/roots.pem
mount -t proc proc /proc; mount -t devtmpfs dev /dev; stty -echo -onlcr
for m in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover virtio_net; do insmod /$m.ko; done
ip link set lo up; ip link set eth0 up
udhcpc -q -n -t 20 -T 1 -O mtu -s /lease || poweroff -f
mkdir /www; echo guest > /www/index.html; httpd -h /www
echo ready
while read -r line; do sh -c "$line" </dev/null 2>&1; echo "<end $?>"; done
`

const guestLease = `#!/bin/sh
[ "$1" = bound ] || exit 0
ip link set eth0 mtu $mtu && ip addr add $ip/$mask dev eth0 && ip route add default via $router
echo "nameserver $dns" > /etc/resolv.conf
`

// bootGuest boots Linux in QEMU, which wrapper must run where it finds tap0.
func bootGuest(t *testing.T, node lab.User, name string, wrapper ...string) box {
	kernel := filepath.Join(lab.Repo, ".tools/guest/vmlinuz")
	lab.Need(t, "qemu-system-x86_64", kernel)
	root, files := lab.RootFS(t), lab.TempDir(t)
	for file, content := range map[string]string{"init": guestInit, "lease": guestLease, "roots.pem": rootsFor(t, node)} {
		lab.Must(t, os.WriteFile(filepath.Join(root, file), []byte(content), 0o755))
	}
	lab.Root.Run(t, "sh", "-ec", `cd "$0"; cp "$1"/*.ko .; cp "$1"/vmlinuz "$2"; find . | busybox cpio -o -H newc > "$2"/initrd`,
		root, filepath.Dir(kernel), files).OK(t)

	cmd := node.Command(slices.Concat(wrapper, []string{
		"qemu-system-x86_64", "-accel", "tcg", "-m", "256", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", files + "/vmlinuz", "-initrd", files + "/initrd", "-append", guestKernelFlags,
		"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=",
	})...)
	console, err := cmd.StdinPipe()
	lab.Must(t, err)
	qemu := node.Launch(t, cmd)
	qemu.WaitFor("ready\n")
	return box{node, name, func(script string) func() lab.Result {
		before := len(qemu.Stdout())
		_, err := fmt.Fprintln(console, script)
		lab.Must(t, err)
		return func() lab.Result {
			r := lab.Result{Args: []string{script}}
			qemu.Until("the end of "+script, func() bool {
				var status string
				r.Stdout, status, _ = strings.Cut(qemu.Stdout()[before:], "<end ")
				_, err := fmt.Sscanf(status, "%d>\n", &r.Code)
				return err == nil && strings.HasSuffix(status, "\n")
			})
			return r
		}
	}}
}

func testGuestPort(t *testing.T, b box) {
	address := strings.TrimSpace(b.node.Run(t, "postern", "port", b.name, "0:80").OK(t))
	if _, body, err := lab.Get(lab.Node.Client(t), "http://"+address); body != "guest\n" {
		t.Errorf("the published port gave %q, %v", body, err)
	}
}

func TestMicroVM(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	n := lab.Root.Serve(t)
	var s client.Sandbox
	lab.Must(t, json.Unmarshal([]byte(n.CLI("create", "vm", "--tap", "--json").OK(t)), &s))
	if s.Tap != "tap0" || s.Address != "192.0.0.2/29" || s.Gateway != "192.0.0.1" || s.DNS != s.Gateway || s.MTU != 1500 {
		t.Errorf("create --json gave %+v", s)
	}
	b := bootGuest(t, n.User, "vm", "nsenter", "--net="+s.Namespace)
	testPolicyCases(t, b)

	n.Postern.Kill()
	n.Start()
	testGuestPort(t, b)
	conn, err := n.Connect(t.Context(), "vm", 80)
	lab.Must(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	if reply, _ := io.ReadAll(conn); !strings.HasSuffix(string(reply), "guest\n") {
		t.Errorf("connect gave %q", reply)
	}
	testRootInside(t, b)
}

func TestMicroVMUnderRun(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	// Most systems let every user open the tun device. This makes it so in the lab alone.
	tun := "/dev/shm/" + lab.Unique("tun")
	lab.Root.Run(t, "sh", "-ec", `mkdir $0; mount -t tmpfs tun $0; mknod -m 666 $0/tun c 10 200; mount --bind $0/tun /dev/net/tun`, tun).OK(t)
	b := bootGuest(t, lab.Plain.Fresh(t), "vm", "postern", "run", "--tap", "--name", "vm", "--")
	readOnlyCase(t, b, lab.NewHost(t))
	refusedCase(t, b, lab.NewHost(t))
	testGuestPort(t, b)
}
