package web

import (
	"fmt"
	"time"

	"github.com/postern-sh/postern/internal/event"
)

// A chart is drawn in units of its own, and stretched to fit.
const (
	chartHeight = 100
	barStep     = 10
	barWidth    = 7
	// leastBar keeps one refusal in sight beside thousands of requests.
	leastBar = 7
)

// A chart has a bar for each of the last minutes, with the refused below the allowed.
type chart struct {
	Minutes, Width, Peak int
	Bars                 []bar
	// Allowed and Refused are SVG paths.
	Allowed, Refused string
}

type bar struct {
	X, Age, Allowed, Refused int
}

func newChart(traffic event.Traffic, minutes int) chart {
	c := chart{Minutes: minutes, Width: minutes*barStep - (barStep - barWidth)}
	now := time.Now().Unix() / 60
	for start, counts := range traffic.Minutes {
		allowed, refused := int(counts[0]), int(counts[1])
		if age := int(max(now-start/60, 0)); age < minutes && allowed+refused > 0 {
			c.Bars = append(c.Bars, bar{X: (minutes - 1 - age) * barStep, Age: age, Allowed: allowed, Refused: refused})
			c.Peak = max(c.Peak, allowed+refused)
		}
	}
	for _, b := range c.Bars {
		refused := c.height(b.Refused)
		c.Refused += rectangle(b.X, 0, refused)
		c.Allowed += rectangle(b.X, refused, c.height(b.Allowed))
	}
	return c
}

func (c chart) height(n int) int {
	if n == 0 {
		return 0
	}
	return max(leastBar, n*(chartHeight-leastBar)/c.Peak)
}

func rectangle(x, base, height int) string {
	if height == 0 {
		return ""
	}
	return fmt.Sprintf("M%d %dh%dv-%dh-%dz", x, chartHeight-base, barWidth, height, barWidth)
}
