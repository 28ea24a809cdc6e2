package gateway

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestARecordLastsUntilItIsUnusedForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b book
		addr := netip.MustParseAddr("198.51.100.7")
		b.note(addr, record{name: "a.test"}, time.Now())
		for range 3 {
			if time.Sleep(recordIdle); !hasName(b.use(addr), "a.test") {
				t.Fatal("a record that is in use has gone")
			}
		}
		if time.Sleep(recordIdle + time.Second); b.use(addr) != nil {
			t.Error("an unused record is still there")
		}
	})
}
