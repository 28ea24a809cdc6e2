package node

import "github.com/postern-sh/postern/internal/oci"

// keepWithContainer gives a container a copy of its sandbox's own rules, for its next start.
func (r *record) keepWithContainer() error {
	// The labels name a directory to write in, and only admin can have set Netns.
	if r.Netns == "" {
		return nil
	}
	return oci.Keep(r.Labels, oci.Own{Network: r.Layer.asWritten(), Offline: r.Offline}, r.Placeholders)
}
