package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern-sh/postern/client"
	"github.com/postern-sh/postern/internal/event"
)

// A cursor is a place in every node's log. The nodes' clocks play no part in it, so none that is
// wrong can lose an event.
type cursor struct {
	// since is where a node without a place starts, in Unix microseconds: 0 for all its events.
	since  uint64
	places map[nodeID]event.Cursor
}

// A nodeID is shorter than a name, so that the cursor of 1,000 nodes fits in a URL.
type nodeID [6]byte

func idOf(m member) nodeID {
	sum := sha256.Sum256([]byte(m.name))
	return nodeID(sum[:len(nodeID{})])
}

// The text is base64 of: since, and then each node's ID and place.
const (
	numberSize = 8
	placeSize  = len(nodeID{}) + numberSize
)

func parseCursor(text string) (cursor, error) {
	c := cursor{places: map[nodeID]event.Cursor{}}
	if text == "" {
		return c, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(data)%placeSize != numberSize {
		return c, invalid(fmt.Sprintf("%.80q is not the cursor of an earlier reply", text), "")
	}
	c.since = binary.BigEndian.Uint64(data)
	for place := range slices.Chunk(data[numberSize:], placeSize) {
		c.places[nodeID(place)] = event.Cursor(binary.BigEndian.Uint64(place[len(nodeID{}):]))
	}
	return c, nil
}

func (c cursor) String() string {
	data := binary.BigEndian.AppendUint64(nil, c.since)
	for _, id := range slices.SortedFunc(maps.Keys(c.places), func(a, b nodeID) int { return bytes.Compare(a[:], b[:]) }) {
		data = binary.BigEndian.AppendUint64(append(data, id[:]...), uint64(c.places[id]))
	}
	return base64.RawURLEncoding.EncodeToString(data)
}

// advance moves a node's place past one of its pages.
func (c cursor) advance(m member, page client.EventPage) {
	if place, err := event.ParseCursor(page.Cursor); err == nil && place != 0 {
		c.places[idOf(m)] = place
	}
}

// query returns what to ask one node.
func (c cursor) query(m member, q client.EventQuery) client.EventQuery {
	q.After = ""
	if place, known := c.places[idOf(m)]; known {
		q.After = place.String()
	} else if since := time.UnixMicro(int64(c.since)); c.since != 0 && since.After(q.Since) {
		q.Since = since
	}
	return q
}
