package link

// A link that root makes outlives its node. Bind mounts in the link's directory pin the namespaces,
// and a file beside them, written last, says what was made. A namespace that came from the caller
// is borrowed, never pinned, so that it still ends with its container.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	gatewayPin    = "gateway"
	sandboxPin    = "netns"
	recordFile    = "link.json"
	recordVersion = 1
)

var (
	// ErrUnfit reports Options that cannot make a link.
	ErrUnfit = errors.New("cannot link the sandbox")
	// ErrGone reports a link that no longer exists: the machine has restarted, the borrowed
	// namespace has ended, or the link was never finished.
	ErrGone = errors.New("the sandbox's link is gone")
)

// Options describe a link to Create.
type Options struct {
	// Dir holds the link's files. It must not exist yet.
	Dir string `json:"-"`
	// Netns is the path of a network namespace to borrow. Without it the sandbox gets a new one.
	Netns string `json:"netns,omitempty"`
	// Interface names the sandbox's end. The default is SandboxDevice.
	Interface string `json:"interface"`
	// Address is a pod's own. The default is SandboxAddr.
	Address netip.Prefix `json:"address"`
	// Tap gives the address to a guest behind TapDevice, not to the namespace.
	Tap bool `json:"tap,omitempty"`
}

type record struct {
	Version int `json:"version"`
	Options
}

// A Link is an open handle on what Create made. It holds one descriptor besides its Sockets.
type Link struct {
	// Sockets are the caller's to close.
	Sockets *Sockets
	// Inside works until Close.
	Inside Inside
	// NamespacePath is where to enter the sandbox, or to run its guest's monitor.
	NamespacePath string
	// Tap is the device in that namespace, if there is one.
	Tap     string
	Address netip.Prefix
	MTU     int

	inside *os.File
}

// Create makes a link and opens it. After an error nothing is left. It needs root.
func Create(o Options) (*Link, error) {
	o.Interface = cmp.Or(o.Interface, SandboxDevice)
	o.Address = cmp.Or(o.Address, netip.PrefixFrom(SandboxAddr, PrefixBits))
	if err := o.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	if err := os.MkdirAll(filepath.Dir(o.Dir), 0o700); err != nil {
		return nil, err
	}
	if err := os.Mkdir(o.Dir, 0o700); err != nil {
		return nil, err
	}
	l, err := o.create()
	if err != nil {
		return nil, errors.Join(err, Remove(o.Dir))
	}
	return l, nil
}

func (o Options) create() (l *Link, err error) {
	sandbox, err := o.sandboxNamespace()
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(sandbox) }()
	err = InNewNamespace(func() error {
		if err := pin(filepath.Join(o.Dir, gatewayPin)); err != nil {
			return err
		}
		if err := o.connect(sandbox); err != nil {
			return err
		}
		if err := o.save(); err != nil {
			return err
		}
		l, err = o.open(sandbox)
		return err
	})
	return l, err
}

func (o Options) sandboxNamespace() (fd int, err error) {
	if o.Netns != "" {
		return borrow(o.Netns)
	}
	if err := InNewNamespace(func() error { return pin(o.namespacePath()) }); err != nil {
		return -1, err
	}
	return openNetns(o.namespacePath())
}

func (o Options) namespacePath() string {
	return cmp.Or(o.Netns, filepath.Join(o.Dir, sandboxPin))
}

// connect runs in the gateway's namespace.
func (o Options) connect(sandbox int) error {
	v := Veth{Namespace: sandbox, Name: o.Interface, Address: o.Address}
	// Each namespace leaves cached entries under /proc/sys/net that every later look-up there must
	// walk past, which triples the cost of the 2,000th link. A procfs of our own takes them with it.
	if proc, err := mountProc(); err == nil {
		defer func() { _ = unix.Close(proc) }()
		v.proc = "/proc/self/fd/" + strconv.Itoa(proc)
	}
	if err := v.Connect(); err != nil {
		return err
	}
	if err := Steer(); err != nil {
		return err
	}
	if o.Tap {
		return v.AddTap()
	}
	if o.Netns == "" {
		if err := visit(sandbox, func() error { return unprivilege(v.proc) }); err != nil {
			return err
		}
	}
	return o.introduce(sandbox)
}

// mountProc returns a new procfs that is attached nowhere.
func mountProc() (int, error) {
	config, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(config) }()
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
}

// open runs in the gateway's namespace.
func (o Options) open(sandbox int) (*Link, error) {
	l := &Link{NamespacePath: o.namespacePath(), Address: o.Address, MTU: MTU}
	addrs := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), o.Address.Addr(), netip.IPv6Loopback()}
	var fd int
	var err error
	if o.Tap {
		l.Tap, l.MTU, addrs = TapDevice, TapMTU, []netip.Addr{SandboxAddr}
		fd, err = OpenNamespace()
	} else {
		fd, err = unix.FcntlInt(uintptr(sandbox), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return nil, err
	}
	l.inside = os.NewFile(uintptr(fd), "namespace")
	l.Inside = Inside{Sockets: l.sockets, Addrs: addrs}
	if l.Sockets, err = OpenSockets(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Link) sockets(family, kind, most int) (fds []int, err error) {
	raw, err := l.inside.SyscallConn()
	if err != nil {
		return nil, err
	}
	// Control keeps Close from freeing the descriptor, whose number might next name another sandbox.
	closed := raw.Control(func(namespace uintptr) {
		err = InNamespace(int(namespace), func() (err error) {
			fds, err = NewSockets(family, kind, most)
			return err
		})
	})
	return fds, cmp.Or(closed, err)
}

// Close lets go of the link, which stays until Remove. It leaves the Sockets alone.
func (l *Link) Close() {
	_ = l.inside.Close()
}

// Reopen opens the link that Create made in dir, once the earlier Sockets are closed.
func Reopen(dir string) (l *Link, err error) {
	o, err := load(dir)
	if err != nil {
		return nil, err
	}
	err = o.inGateway(func(sandbox int) error {
		l, err = o.open(sandbox)
		return err
	})
	return l, err
}

// inGateway calls f in the gateway's namespace, if that is still linked to the sandbox's.
func (o Options) inGateway(f func(sandbox int) error) error {
	gateway, err := openNetns(filepath.Join(o.Dir, gatewayPin))
	if err != nil {
		return gone(err)
	}
	defer func() { _ = unix.Close(gateway) }()
	sandbox, err := openNetns(o.namespacePath())
	if err != nil {
		return gone(err)
	}
	defer func() { _ = unix.Close(sandbox) }()
	return InNamespace(gateway, func() error {
		if err := checkPeer(sandbox); err != nil {
			return err
		}
		return f(sandbox)
	})
}

// gone tells what has ended from what cannot be opened just now, which must not be given up on.
func gone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, errNotNetns) {
		return fmt.Errorf("%w: %w", ErrGone, err)
	}
	return err
}

// Remove takes down the link in dir, however much of it exists. The kernel frees each namespace
// when its last socket or process has gone.
func Remove(dir string) error {
	// A borrowed namespace lives on, and its owner may link it again at once.
	if o, err := load(dir); err == nil && o.Netns != "" {
		if err := o.inGateway(func(int) error { return disconnect() }); err != nil && !errors.Is(err, ErrGone) {
			return err
		}
	}
	for _, name := range []string{gatewayPin, sandboxPin} {
		// What is not mounted gives an error here, and what stays mounted gives one below.
		_ = unix.Unmount(filepath.Join(dir, name), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return os.RemoveAll(dir)
}

// pin keeps the calling thread's network namespace alive at path.
func pin(path string) error {
	if err := unix.Mknod(path, unix.S_IFREG|0o400, 0); err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	if err := unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("pin a namespace at %s: %w", path, err)
	}
	return nil
}

// save does not sync: what the record describes does not outlive the machine either.
func (o Options) save() error {
	data, err := json.Marshal(record{recordVersion, o})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(o.Dir, recordFile), data, 0o600)
}

func load(dir string) (Options, error) {
	path := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return Options{}, gone(err)
	}
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return Options{}, fmt.Errorf("%w: %s is unfinished", ErrGone, path)
	}
	if r.Version > recordVersion {
		return Options{}, fmt.Errorf("%s has version %d, from a newer Postern", path, r.Version)
	}
	r.Dir = dir
	return r.Options, nil
}
