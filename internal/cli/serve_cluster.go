package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/postern-sh/postern/internal/serve"
	"github.com/postern-sh/postern/policy"
)

// clusterProgram is postern serve with etcd's client, which would slow the start of every run.
const clusterProgram = "postern-cluster"

// ClusterMain is Main for that program, whose one command is serve.
func ClusterMain(args []string, stdout, stderr io.Writer, join serve.Join) int {
	a := &app{stdout: stdout, stderr: stderr, join: join}
	root := a.rootCommand(a.serveCommand(), a.versionCommand())
	root.Short, root.Example = "This is "+clusterProgram+", which postern serve --store runs", ""
	return a.execute(root, args)
}

func addClusterFlags(f *pflag.FlagSet, opts *serve.ClusterOptions) {
	f.StringVar(&opts.Store, "store", "", "join the cluster at `etcd://HOST:PORT,...`, whose key is in $POSTERN_CLUSTER_KEY")
	f.StringVar(&opts.StoreCA, "store-ca", "", "speak TLS to etcd, and trust the certificates in `FILE`")
	f.StringVar(&opts.StoreCert, "store-cert", "", "speak TLS to etcd, and show the certificate in `FILE`")
	f.StringVar(&opts.StoreKey, "store-key", "", "that certificate's key `FILE`")
	f.StringVar(&opts.StoreUser, "store-user", "", "sign in to etcd as `USER`, with $POSTERN_STORE_PASSWORD")
	f.BoolVar(&opts.StoreReset, "store-reset", false, "take etcd's records even if they are older than this node's copy, as after a restore")
	f.StringVar(&opts.PeerListen, "peer-listen", "", "take the other nodes' calls at `HOST:PORT` (default "+serve.DefaultPeerListen+")")
	f.StringVar(&opts.Advertise, "advertise", "", "the `HOST[:PORT]` at which they reach this node (default its address towards etcd)")
}

// enterCluster returns only if this program can serve with these options itself.
func (a *app) enterCluster(opts serve.ClusterOptions, storeGiven bool) error {
	switch {
	case opts.Store == "" && storeGiven: // an unset variable must not start a node without the cluster's rules
		return &policy.Error{Message: "--store is empty", Hint: "write etcd://HOST:PORT, or leave it out for a single node"}
	case opts == serve.ClusterOptions{}:
		return nil
	case opts.Store == "":
		return &policy.Error{Message: "--store-*, --peer-listen and --advertise are for a cluster", Hint: "give --store etcd://HOST:PORT"}
	case a.join != nil:
		return nil
	}
	self, _ := os.Executable() // without it there is still PATH
	path, err := exec.LookPath(filepath.Join("/", filepath.Dir(self), clusterProgram))
	if err != nil {
		path, err = exec.LookPath(clusterProgram)
	}
	if err != nil {
		return withHint(errors.New("--store needs "+clusterProgram+", which is neither beside postern nor on PATH"), "make install installs both")
	}
	return fmt.Errorf("%s: %w", path, syscall.Exec(path, slices.Concat([]string{path}, os.Args[1:]), os.Environ()))
}
