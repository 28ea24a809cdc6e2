package node

import "github.com/postern-sh/postern/internal/kept"

// keepWithContainer gives a container a copy of its sandbox's own rules and placeholders, for its
// next start.
func (r *record) keepWithContainer() error {
	dir := r.Labels[kept.DirLabel]
	// The label names a directory to write in, and only admin can have set Netns.
	if dir == "" || r.Netns == "" {
		return nil
	}
	return kept.Write(dir, kept.State{Own: kept.Own{Network: r.Layer.asWritten(), Offline: r.Offline}, Env: r.Placeholders})
}
