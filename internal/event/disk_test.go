package event

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func segmentFiles(t *testing.T, l *Log) []string {
	t.Helper()
	files, err := filepath.Glob(l.path("*" + segmentSuffix))
	must(t, err)
	return files
}

// crash returns a copy of a log's directory as a kill would leave it.
func crash(t *testing.T, l *Log) Options {
	t.Helper()
	l.Flush()
	l.tendMu.Lock()
	defer l.tendMu.Unlock()
	o := l.opts
	o.Dir = t.TempDir()
	must(t, os.CopyFS(o.Dir, os.DirFS(l.opts.Dir)))
	return o
}

func TestARestartKeepsEventsAndSummaries(t *testing.T) {
	l := open(t, Options{Dir: t.TempDir(), MaxBytes: 1 << 20})
	for n := range 1000 {
		l.Record(numbered("a", n))
		l.Record(numbered("reused", n))
	}
	must(t, l.Close())
	l = open(t, l.opts)
	l.Record(numbered("a", 1000))
	l.Begin("reused")
	killed := open(t, crash(t, l))
	if diff := cmp.Diff(l.Summary("a"), killed.Summary("a")); diff != "" || killed.Overview("a").Refused != 334 {
		t.Error("the summary changed:", diff)
	}
	if got := all(t, killed, Filter{}); len(got) != 2001 || killed.Overview("reused").Allowed != 0 || killed.Head() < l.Head() {
		t.Errorf("%d events; reused: %+v", len(got), killed.Overview("reused"))
	}
}

func TestDamageLosesOnlyWhatItTouched(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"cut":     func(b []byte) []byte { return b[:len(b)-5] },
		"zeroed":  func(b []byte) []byte { clear(b[len(b)-20:]); return append(b, make([]byte, 4096)...) },
		"flipped": func(b []byte) []byte { b[len(b)-9]++; return b },
	} {
		l := open(t, Options{Dir: t.TempDir()})
		l.Record(numbered("a", 1))
		l.Record(numbered("a", 2))
		must(t, l.Close())
		file := segmentFiles(t, l)[0]
		data, _ := os.ReadFile(file)
		must(t, os.WriteFile(file, damage(data), 0o600))
		must(t, os.WriteFile(l.path(checkpointFile), []byte("{"), 0o600))
		l = open(t, l.opts)
		if l.Record(numbered("a", 4)); !slices.Equal(all(t, l, Filter{}), []int{1, 4}) || l.Overview("a").Allowed != 2 {
			t.Errorf("%s: %v", name, all(t, l, Filter{}))
		}
	}
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	for name, content := range map[string]string{"1" + segmentSuffix: segmentMagic + "2\n", checkpointFile: `{"version": 2, "sandboxes": []}`} {
		path := filepath.Join(t.TempDir(), strings.Replace(name, "1", "00000000000000000001", 1))
		must(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Open(Options{Dir: filepath.Dir(path)})
		if left, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), "format 2") || string(left) != content {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFailingDiskWarnsOnceAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warnings atomic.Int32
		dir := filepath.Join(t.TempDir(), "log")
		l := open(t, Options{Dir: dir, Warn: func(error) { warnings.Add(1) }})
		l.Record(numbered("quiet", 1))
		l.Flush()
		must(t, os.Rename(dir, dir+".away"))
		big := numbered("noisy", 0)
		big.Path = strings.Repeat("x", 1000)
		for range 20 {
			for range 1000 {
				l.Record(big)
			}
			l.Record(numbered("quiet", 2))
			time.Sleep(time.Second)
		}
		l.Flush()
		if held := l.sizeOf((*segment).unsaved); held > memoryBytes || warnings.Load() != 1 || len(all(t, l, Filter{Sandbox: "quiet"})) != 21 {
			t.Errorf("%d bytes in memory, %d warnings", held, warnings.Load())
		}
		must(t, os.Rename(dir+".away", dir))
		time.Sleep(2 * retryDelay)
		if got := all(t, open(t, crash(t, l)), Filter{Sandbox: "quiet"}); len(got) != 21 || warnings.Load() != 1 {
			t.Errorf("%d of 21 events reached the disk, with %d warnings", len(got), warnings.Load())
		}
	})
}

func FuzzRecords(f *testing.F) {
	e := numbered("a", 1)
	f.Add([]byte(encode(nil, 1, &e)))
	f.Fuzz(func(t *testing.T, data []byte) {
		for r := range records(data) {
			e := r.decode()
			e.clip()
			if again := encode(nil, 1, &e); !again.intact() || again.decode() != e {
				t.Errorf("%+v came back as %+v", e, again.decode())
			}
		}
	})
}
