package link

import (
	"cmp"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// InNewNamespace calls f in a new network namespace, which lasts as long as something that f
// opened or pinned refers to it. Only f's own goroutine is in the namespace.
func InNewNamespace(f func() error) error {
	return OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		return f()
	})
}

// InNamespace calls f in the network namespace that the descriptor refers to.
func InNamespace(namespace int, f func() error) error {
	return OnSpareThread(func() error {
		if err := enter(namespace); err != nil {
			return err
		}
		return f()
	})
}

// visit is InNamespace for a caller that is on a spare thread already, and saves starting another.
// After an error the thread may be in either namespace.
func visit(namespace int, f func() error) error {
	home, err := OpenNamespace()
	if err != nil {
		return err
	}
	defer unix.Close(home)
	if err := enter(namespace); err != nil {
		return err
	}
	return cmp.Or(f(), enter(home))
}

func enter(namespace int) error {
	if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	return nil
}

// OpenNamespace returns a descriptor for the calling thread's network namespace.
func OpenNamespace() (int, error) {
	fd, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the network namespace: %w", err)
	}
	return fd, nil
}

// OnSpareThread calls f on a thread that ends with it, so that no other goroutine ever runs with
// what f did to the thread.
func OnSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f()
			return
		}
		// The main thread cannot end, and /proc/self speaks for it. Holding it here sends f to
		// another.
		defer runtime.UnlockOSThread()
		done <- OnSpareThread(f)
	}()
	return <-done
}

// Sysctl sets a value under /proc/sys/net for the calling thread's network namespace.
func Sysctl(name, value string) error {
	return sysctl("", name, value)
}

func sysctl(proc, name, value string) error {
	fd, err := unix.Open(cmp.Or(proc, "/proc")+"/sys/net/"+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		_ = unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("set net/%s: %w", name, err)
	}
	return nil
}
