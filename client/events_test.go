package client

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAStreamCutWithinAnEventIsUnreachable(t *testing.T) {
	stream := io.MultiReader(strings.NewReader("data: {}\n\ndata: {\"sand"), iotest.ErrReader(io.ErrUnexpectedEOF))
	events := 0
	err := new(Client).readStream(stream, func(Event, error) bool { events++; return true })
	if _, cut := errors.AsType[*UnreachableError](err); !cut || events != 1 {
		t.Errorf("%d events, then %v", events, err)
	}
}
