package inspect

import (
	"fmt"
	"net/http"
	"sync/atomic"
)

// A sandbox chooses how many connections and requests it opens, and may then stop reading. So each
// is charged beforehand for the most that it can come to hold.
const (
	// MaxMemory is enough for the 2,000 busy connections of a large npm install, and a quarter more.
	MaxMemory = 512 << 20
	// maxSpare is lent on top, for the large windows and buffers that only make a transfer faster.
	maxSpare = 128 << 20
)

// What things cost, in bytes.
const (
	// connCost is a goroutine and a read buffer, and tlsCost the records in and out.
	connCost, tlsCost = 16 << 10, 48 << 10
	// http2Cost adds the server's goroutines, its tables and a head that is still arriving.
	http2Cost = 128<<10 + frameSize + uploadWindow + batchCost
	// copyCost is the buffers of one direction of a message.
	copyCost = copyBufferSize + writeBufferSize
	// requestCost is a connection to the origin, and the response on its way.
	requestCost = 8<<10 + tlsCost + copyCost
	// maxScratch is what net/http may take to send a body in HTTP/2, if the origin likes large frames.
	maxScratch = 512 << 10
	// guardCost is the queue of a scanned response, and a decompressor.
	guardCost = 2*(copyBufferSize+maxBetween) + 64<<10
	// headFactor is how much larger than its text a parsed head can be, if its fields are tiny.
	headFactor = 32
	// parseFactor is the same for a judged body, and maxParsed where the GraphQL parser gives up.
	parseFactor, maxParsed = 128, 16 << 20
)

var errOverBudget = fmt.Errorf("more than %d MiB of memory for inspected connections and requests", MaxMemory>>20)

// A Budget counts the memory that inspection may hold for one sandbox. The zero value is ready.
type Budget struct{ needed, spare atomic.Int64 }

// A tab is one connection's or one request's part of a budget.
type tab struct {
	budget *Budget
	own    Budget
	// refused is set once take has failed.
	refused bool
}

// take reports whether there is room for n more bytes, and if so counts them.
func (t *tab) take(n int) bool {
	ok := draw(&t.budget.needed, &t.own.needed, n, MaxMemory)
	t.refused = t.refused || !ok
	return ok
}

// give returns bytes that were taken.
func (t *tab) give(n int) {
	t.own.needed.Add(-int64(n))
	t.budget.needed.Add(-int64(n))
}

// borrow is take for memory that the caller can do without. Any goroutine may call it.
func (t *tab) borrow(n int) bool { return draw(&t.budget.spare, &t.own.spare, n, maxSpare) }

// settle returns everything.
func (t *tab) settle() {
	t.budget.needed.Add(-t.own.needed.Swap(0))
	t.budget.spare.Add(-t.own.spare.Swap(0))
}

func draw(total, own *atomic.Int64, n int, limit int64) bool {
	if total.Add(int64(n)) > limit {
		total.Add(-int64(n))
		return false
	}
	own.Add(int64(n))
	return true
}

// weight is about what a parsed header holds.
func weight(h http.Header) (n int) {
	const perName, perValue = 128, 32
	for name, values := range h {
		n += perName + len(name)
		for _, v := range values {
			n += perValue + len(v)
		}
	}
	return n
}

// reserve charges for all that can be told from the request's head.
func (x *exchange) reserve() bool {
	req := x.req
	n := requestCost + 2*(weight(req.Header)+weight(req.Trailer)+len(req.RequestURI))
	if !x.upload.none || x.webSocket {
		n += copyCost
	}
	if req.ProtoMajor == 2 {
		if x.narrow = !x.tab.borrow(wideWindow); x.narrow {
			n += narrowWindow
		}
		n += x.upload.sizeUpTo(maxScratch)
	}
	return x.tab.take(n)
}
