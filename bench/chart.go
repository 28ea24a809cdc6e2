package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's measures, in pixels. It has two columns of panels.
const (
	panelWidth  = 440
	labelWidth  = 100
	longestBar  = 230
	barPitch    = 22
	titleHeight = 30
	margin      = 18
)

const chartStyle = `<style>
text { font: 12px system-ui, sans-serif; fill: #57606a } .title { font-weight: 600; font-size: 13px; fill: #1f2328 }
.paper { fill: #fff } .peer { fill: #afb8c1 } .postern { fill: #0969da }
@media (prefers-color-scheme: dark) {
text { fill: #9198a1 } .title { fill: #f0f6fc } .paper { fill: #0d1117 } .peer { fill: #3d444d } .postern { fill: #4493f8 } }
</style>
`

// chart draws a panel of bars for each result, as SVG.
func chart(results []result) string {
	var panels strings.Builder
	top, bottom := margin, margin
	for i, r := range results {
		if i%2 == 0 {
			top = bottom
		}
		fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+i%2*panelWidth, top, panel(r))
		bottom = max(bottom, top+titleHeight+len(r.Scores)*barPitch+margin)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img">
<title>Postern beside its peers</title>
%[3]s<rect class="paper" width="100%%" height="100%%"/>
%s</svg>
`, 2*panelWidth+margin, bottom, chartStyle, panels.String())
}

func panel(r result) string {
	title := strings.ReplaceAll(r.About, "`", "")
	if !strings.HasSuffix(r.Unit, "/s") {
		title += " (less is better)"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "<text class=\"title\" y=\"14\">%s</text>\n", html.EscapeString(title))
	var most float64
	for _, s := range r.Scores {
		most = max(most, s.Value)
	}
	for i, s := range r.Scores {
		class, y, length := "peer", titleHeight+i*barPitch, max(1, int(longestBar*s.Value/most))
		if i == 0 {
			class = "postern"
		}
		fmt.Fprintf(&text, `<text y="%d">%s</text><rect class="%s" x="%d" y="%d" width="%d" height="16" rx="2"/><text x="%d" y="%[1]d">%[8]s %s</text>`+"\n",
			y+12, html.EscapeString(s.Name), class, labelWidth, y, length, labelWidth+length+6, figure(s.Value), r.Unit)
	}
	return text.String()
}
