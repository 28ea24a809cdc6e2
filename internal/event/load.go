package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"
)

// load reads the directory. What a crash or a bad disk has damaged is skipped, since a node must not
// stay down for the sake of its log. A newer format is refused, since trimming would destroy it.
func (l *Log) load() error {
	if err := os.MkdirAll(l.opts.Dir, 0o700); err != nil {
		return err
	}
	if err := l.loadSummaries(); err != nil {
		return err
	}
	files, err := os.ReadDir(l.opts.Dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		number, isSegment := strings.CutSuffix(file.Name(), segmentSuffix)
		if id, err := strconv.ParseUint(number, 10, 64); isSegment && err == nil {
			if err := l.loadSegment(newSegment(Cursor(id))); err != nil {
				return err
			}
		}
	}
	l.head, l.savedAt = max(l.head, l.savedUntil), time.Now()
	return nil
}

func newerFormat(path string, version int) error {
	return fmt.Errorf("%s has format %d, and this Postern reads up to %d: upgrade it", path, version, formatVersion)
}

func (l *Log) loadSummaries() error {
	data, err := os.ReadFile(l.path(checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved savedSummaries
	err = json.Unmarshal(data, &saved)
	if saved.Version > formatVersion {
		return newerFormat(l.path(checkpointFile), saved.Version)
	}
	if err != nil {
		l.opts.Warn(fmt.Errorf("%s is damaged, so summaries are made again from the stored events: %w", l.path(checkpointFile), err))
		return nil
	}
	l.savedUntil = saved.Cursor
	for name, t := range saved.Sandboxes {
		if t != nil {
			l.summaries[name] = t
		}
	}
	return nil
}

func (l *Log) loadSegment(s *segment) error {
	path := l.segmentPath(s)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	header, data, _ := bytes.Cut(data, []byte("\n"))
	version, _ := strconv.Atoi(strings.TrimPrefix(string(header), segmentMagic))
	if version > formatVersion {
		return newerFormat(path, version)
	}
	// A crash while segments were joined leaves files whose records the one before them holds.
	for r := range records(data) {
		if version != formatVersion || !r.intact() || r.cursor() <= l.head {
			break
		}
		s.count(r)
		if l.head = r.cursor(); l.head > l.savedUntil {
			e := r.decode()
			l.sumUp(&e)
		}
	}
	if s.size == 0 {
		return os.Remove(path)
	}
	s.close()
	s.saved = s.size
	l.segments = append(l.segments, s)
	return nil
}
