package event

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"strings"
	"time"
)

// A record is an event as it is stored. What queries filter on comes first and at fixed offsets, so
// that they decode only what they return. Numbers are little-endian.
//
//	0  u32 CRC-32 of the rest      14  i64 time, in Unix nanoseconds
//	4  u16 size of the record      22  u8  flags
//	6  u64 cursor                  23  u8  size of the project, u8 size of the sandbox, then both
//
// Varints follow (port, status, sent, received), then strings, each after its size as a varint.
type record []byte

const (
	sizeAt, cursorAt, timeAt, flagsAt, sourceAt = 4, 6, 14, 22, 23
	minRecord                                   = sourceAt + 2
)

const (
	flagAllowed = 1 << iota
	flagSearch
	flagMarker
)

// The limits on text, which keep a record below 4 KiB whatever a sandbox sends.
const (
	maxName   = 255
	maxWord   = 32
	maxDetail = 1024
)

// clip cuts text down to those limits.
func (e *Event) clip() {
	for _, s := range [...]*string{&e.Node, &e.Project, &e.Sandbox, &e.Host, &e.Rule} {
		clip(s, maxName)
	}
	for _, s := range [...]*string{(*string)(&e.Stage), &e.Protocol, &e.Reason, &e.Method} {
		clip(s, maxWord)
	}
	clip(&e.Path, maxDetail)
	clip(&e.Error, maxDetail)
}

func clip(s *string, limit int) {
	const ellipsis = "…"
	if len(*s) > limit {
		*s = strings.ToValidUTF8((*s)[:limit-len(ellipsis)], "") + ellipsis
	}
}

// texts lists the strings that follow the numbers, in their stored order.
func (e *Event) texts() [9]*string {
	return [...]*string{&e.Node, (*string)(&e.Stage), &e.Host, &e.Protocol, &e.Reason, &e.Rule, &e.Method, &e.Path, &e.Error}
}

func (e *Event) flags() (flags byte) {
	if e.Allowed {
		flags |= flagAllowed
	}
	if e.Search {
		flags |= flagSearch
	}
	if e.isMarker() {
		flags |= flagMarker
	}
	return flags
}

// encode writes a clipped event over buf.
func encode(buf []byte, cursor Cursor, e *Event) record {
	b := append(buf[:0], make([]byte, cursorAt)...)
	b = binary.LittleEndian.AppendUint64(b, uint64(cursor))
	b = binary.LittleEndian.AppendUint64(b, uint64(e.Time.UnixNano()))
	b = append(b, e.flags(), byte(len(e.Project)), byte(len(e.Sandbox)))
	b = append(append(b, e.Project...), e.Sandbox...)
	for _, n := range [...]int64{int64(e.Port), int64(e.Status), e.Sent, e.Received} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	for _, s := range e.texts() {
		b = append(binary.AppendUvarint(b, uint64(len(*s))), *s...)
	}
	addr := e.Address.AsSlice()
	b = append(append(b, byte(len(addr))), addr...)
	binary.LittleEndian.PutUint16(b[sizeAt:], uint16(len(b)))
	binary.LittleEndian.PutUint32(b, crc32.ChecksumIEEE(b[sizeAt:]))
	return b
}

// records yields the records in data, up to the first that is cut short.
func records(data []byte) func(yield func(record) bool) {
	return func(yield func(record) bool) {
		for len(data) >= minRecord {
			size := int(binary.LittleEndian.Uint16(data[sizeAt:]))
			if size > len(data) || size < minRecord+int(data[sourceAt])+int(data[sourceAt+1]) || !yield(data[:size]) {
				return
			}
			data = data[size:]
		}
	}
}

func (r record) intact() bool { return binary.LittleEndian.Uint32(r) == crc32.ChecksumIEEE(r[sizeAt:]) }

func (r record) cursor() Cursor { return Cursor(binary.LittleEndian.Uint64(r[cursorAt:])) }

func (r record) time() int64 { return int64(binary.LittleEndian.Uint64(r[timeAt:])) }

func (r record) has(flag byte) bool { return r[flagsAt]&flag != 0 }

// source returns the bytes that name the record's project and sandbox.
func (r record) source() []byte { return r[sourceAt : minRecord+int(r[sourceAt])+int(r[sourceAt+1])] }

func splitSource[T string | []byte](source T) (project, sandbox T) {
	return source[2 : 2+int(source[0])], source[2+int(source[0]):]
}

func (r record) decode() Event {
	e := Event{Time: time.Unix(0, r.time()).UTC(), Allowed: r.has(flagAllowed), Search: r.has(flagSearch)}
	f := fields{data: r, text: string(r), at: sourceAt + len(r.source())}
	e.Project, e.Sandbox = splitSource(f.text[sourceAt:f.at])
	e.Port, e.Status, e.Sent, e.Received = uint16(f.number()), int(f.number()), int64(f.number()), int64(f.number())
	for _, s := range e.texts() {
		*s = f.string()
	}
	e.Address, _ = netip.AddrFromSlice([]byte(f.string()))
	return e
}

// fields reads the end of a record. What is missing or damaged reads as zero.
type fields struct {
	data []byte
	text string // the same bytes, so that all strings share one allocation
	at   int
}

func (f *fields) number() uint64 {
	n, size := binary.Uvarint(f.data[f.at:])
	f.at += max(size, 0)
	return n
}

func (f *fields) string() string {
	size := f.number()
	size = min(size, uint64(len(f.text)-f.at))
	f.at += int(size)
	return f.text[f.at-int(size) : f.at]
}
