package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A log's directory holds a file for each segment, and a checkpoint of the summaries.
const (
	formatVersion  = 1
	segmentMagic   = "postern events "
	segmentHeader  = segmentMagic + "1\n"
	segmentSuffix  = ".events"
	checkpointFile = "summaries.json"
	scratchFile    = "scratch"
)

func (l *Log) path(name string) string { return filepath.Join(l.opts.Dir, name) }

func (l *Log) segmentPath(s *segment) string {
	return l.path(fmt.Sprintf("%020d%s", s.id, segmentSuffix))
}

// read returns a segment's records.
func (l *Log) read(s *segment) ([]byte, error) {
	l.mu.RLock()
	fetch := l.reader(s, new([]byte))
	l.mu.RUnlock()
	return fetch()
}

// reader takes hold of a segment's records while the caller has mu, and returns the function that
// reads them, into buf if need be, without it. A file that someone has deleted counts as empty.
func (l *Log) reader(s *segment, buf *[]byte) func() ([]byte, error) {
	data, size := s.data, s.size
	if data != nil {
		return func() ([]byte, error) { return data, nil }
	}
	f, err := os.Open(l.segmentPath(s))
	return func() ([]byte, error) {
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer f.Close()
		*buf = slices.Grow((*buf)[:0], size)[:size]
		n, err := f.ReadAt(*buf, int64(len(segmentHeader)))
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return (*buf)[:n], err
	}
}

func (l *Log) saveSegments() error {
	for _, s := range l.snapshot() {
		l.mu.RLock()
		data, saved := s.data, s.saved
		l.mu.RUnlock()
		if saved < len(data) {
			if err := l.appendFile(s, data, saved); err != nil {
				return err
			}
		}
		if data != nil {
			l.mu.Lock()
			if s.saved = len(data); s.open == nil && !s.unsaved() {
				s.data = nil
			}
			l.mu.Unlock()
		}
	}
	return nil
}

// appendFile writes at a set offset, so that trying again mends a write that was cut short.
func (l *Log) appendFile(s *segment, data []byte, saved int) error {
	flags := os.O_WRONLY | os.O_CREATE
	if saved == 0 {
		flags |= os.O_TRUNC
	}
	f, err := os.OpenFile(l.segmentPath(s), flags, 0o600)
	if err != nil {
		return err
	}
	if saved == 0 {
		_, err = f.WriteString(segmentHeader)
	}
	if err == nil {
		_, err = f.WriteAt(data[saved:], int64(len(segmentHeader)+saved))
	}
	return errors.Join(err, f.Close())
}

// replace puts joined in the place of olds, which are neighbours. If its file cannot be written, it
// stays in memory for saveSegments, which also reports the cause.
func (l *Log) replace(olds []*segment, joined *segment) {
	if len(olds) == 0 {
		return
	}
	joined.close()
	onDisk := l.opts.Dir != ""
	written := onDisk && joined.size > 0 && l.writeScratch([]byte(segmentHeader), joined.data) == nil

	l.mu.Lock()
	if written && os.Rename(l.path(scratchFile), l.segmentPath(joined)) == nil {
		joined.data, joined.saved = nil, joined.size
	}
	at := slices.Index(l.segments, olds[0])
	l.segments = slices.Delete(l.segments, at, at+len(olds))
	if joined.size > 0 {
		l.segments, olds = slices.Insert(l.segments, at, joined), olds[1:]
	}
	l.mu.Unlock()

	for _, old := range olds {
		if onDisk {
			_ = os.Remove(l.segmentPath(old)) // one that stays is skipped or trimmed after the next Open
		}
	}
}

// writeScratch prepares a file that is about to be renamed over another.
func (l *Log) writeScratch(parts ...[]byte) error {
	f, err := os.OpenFile(l.path(scratchFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(bytes.Join(parts, nil)); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// A savedSummaries is the summaries as they stood at a cursor.
type savedSummaries struct {
	Version   int               `json:"version"`
	Cursor    Cursor            `json:"cursor"`
	Sandboxes map[string]*tally `json:"sandboxes"`
}

func (l *Log) checkpoint() error {
	l.mu.RLock()
	saved := savedSummaries{Version: formatVersion, Cursor: l.head, Sandboxes: map[string]*tally{}}
	if saved.Cursor != l.savedUntil {
		for name, t := range l.summaries {
			saved.Sandboxes[name] = t.clone()
		}
	}
	l.mu.RUnlock()
	if saved.Cursor == l.savedUntil {
		return nil
	}
	data, err := json.Marshal(saved)
	if err == nil {
		err = l.writeScratch(data)
	}
	if err == nil {
		err = os.Rename(l.path(scratchFile), l.path(checkpointFile))
	}
	if err == nil {
		l.savedAt, l.savedUntil = time.Now(), saved.Cursor
	}
	return err
}
