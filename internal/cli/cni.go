package cli

import (
	"context"
	"os"

	"github.com/postern-sh/postern/internal/cni"
)

// serveCNI answers a container runtime, which calls a plugin with variables and no arguments.
func serveCNI(args []string) (status int, called bool) {
	if len(args) > 0 || os.Getenv("CNI_COMMAND") == "" {
		return 0, false
	}
	if !cni.Main(context.Background()) {
		return 1, true
	}
	return 0, true
}
