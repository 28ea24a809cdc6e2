package inspect

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

const testValue = "sk-aab/aab+aac0123456789"

func testGuard() *guard { return newGuard([]Secret{{Env: "KEY", Value: testValue}}) }

// inPieces yields data in reads of at most size bytes.
func inPieces(data []byte, size int) io.Reader {
	var pieces []io.Reader
	for piece := range slices.Chunk(data, size) {
		pieces = append(pieces, bytes.NewReader(piece))
	}
	return io.MultiReader(pieces...)
}

func guarded(t *testing.T, status int, body io.Reader) io.Reader {
	r := &response{Response: &http.Response{StatusCode: status, ContentLength: -1}, body: body}
	if err := testGuard().protect(r, &http.Request{}); err != nil {
		t.Fatal(err)
	}
	return r.body
}

func holdsNeedle(data []byte) bool {
	return slices.ContainsFunc(testGuard().needles, func(n needle) bool { return bytes.Contains(data, []byte(n.text)) })
}

// FuzzScanner compares the scanner with a search of the whole stream.
func FuzzScanner(f *testing.F) {
	for size := range len(testValue) + 2 {
		for _, text := range []string{"x" + testValue + "y", "sk-aab/" + testValue, testValue[:20] + "!" + testValue[:23], ""} {
			f.Add([]byte(text), uint8(size))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		got, err := io.ReadAll(guarded(t, http.StatusOK, inPieces(data, int(size)+1)))
		if !bytes.HasPrefix(data, got) || (err != nil) != holdsNeedle(data) || err == nil && len(got) != len(data) || holdsNeedle(got) {
			t.Fatalf("got %q and %v", got, err)
		}
		if at := bytes.Index(data, []byte(testValue)); at >= 0 && len(got) > at+len(testValue)/2 {
			t.Fatalf("more than half of the value passed: %q", got)
		}
	})
}

func frame(opcode byte, payload []byte) []byte {
	head := []byte{opcode, byte(len(payload))}
	if len(payload) > 0xffff {
		head = binary.BigEndian.AppendUint64([]byte{opcode, 127}, uint64(len(payload)))
	} else if len(payload) > 125 {
		head = binary.BigEndian.AppendUint16([]byte{opcode, 126}, uint16(len(payload)))
	}
	return append(head, payload...)
}

// FuzzFrames splits a message into fragments, with a ping after each.
func FuzzFrames(f *testing.F) {
	for _, fragment := range []uint32{0, 6, 124, 125, 0xffff} {
		f.Add([]byte(strings.Repeat(".", int(fragment))+testValue), fragment, uint8(fragment))
		f.Add([]byte(strings.Repeat(".", int(fragment))+testValue[:22]), fragment, uint8(2))
	}
	f.Fuzz(func(t *testing.T, message []byte, fragment uint32, size uint8) {
		var wire []byte
		for part := range slices.Chunk(message, int(fragment)+1) {
			wire = slices.Concat(wire, frame(0, part), frame(0x89, []byte("?")))
		}
		got, err := io.ReadAll(guarded(t, http.StatusSwitchingProtocols, inPieces(wire, int(size)+1)))
		if (err != nil) != (holdsNeedle(message) || holdsNeedle(wire)) || err == nil && !bytes.Equal(got, wire) {
			t.Fatalf("got %q and %v", got, err)
		}
		_, _ = io.ReadAll(guarded(t, http.StatusSwitchingProtocols, bytes.NewReader(message))) // any bytes, with no panic
	})
}

func TestCompressedOrMaskedFramesAreCutOff(t *testing.T) {
	for _, wire := range []string{"\xc1\x01x", "\x81\x81maskx"} {
		if _, err := io.ReadAll(guarded(t, http.StatusSwitchingProtocols, strings.NewReader(wire))); !errors.Is(err, errUnreadable) {
			t.Errorf("%q: got %v", wire, err)
		}
	}
}

func TestBasicCredentialsAreFoundAtAnyOffset(t *testing.T) {
	for _, user := range []string{"", "a", "ab", "abc"} {
		for _, credentials := range []string{user + ":" + testValue, user + testValue + ":x"} {
			if !holdsNeedle([]byte(base64.StdEncoding.EncodeToString([]byte(credentials)))) {
				t.Errorf("missed %q", credentials)
			}
		}
	}
}

func TestHeldBytesAreDroppedWhenTheStreamBreaks(t *testing.T) {
	broken := io.MultiReader(strings.NewReader(testValue[:20]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(guarded(t, http.StatusOK, broken)); len(got) > 0 || err == nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestSecretPrintsWithoutItsValue(t *testing.T) {
	if got := fmt.Sprintf("%v %+v", []Secret{{Value: testValue}}, Secret{Value: testValue}); strings.Contains(got, testValue) {
		t.Error(got)
	}
}
