package main

import (
	"fmt"
	"html"
	"strings"
)

var chartStyles = map[string]struct{ label, colour string }{
	sysSOE:        {"SOE", "#0b6bcb"},
	sysSOEConn:    {"SOE, no netpoll", "#8dbbea"},
	sysNATS:       {"NATS", "#d9822b"},
	sysRelay:      {"bare relay", "#a3aab3"},
	sysStreamSync: {"JetStream, sync", "#d9822b"},
	sysStream:     {"JetStream, lazy", "#e8b583"},
	sysSocat:      {"socat, 3 hops", "#a3aab3"},
	sysOpenSSH:    {"OpenSSH", "#d9822b"},
	sysProxy:      {"Go proxy, 2 hops", "#a3aab3"},
}

// chart returns an SVG image with a group of bars for the first target of each
// shape that compares systems. Each group has its own scale, and a line on each bar shows the range of
// the rounds.
func (res *results) chart() string {
	const width, margin, barStart, barLength, step = 760, 20, 140, 520, 22
	var b strings.Builder
	y := 8
	for i, t := range targets {
		if i > 0 && targets[i-1].shape == t.shape {
			continue
		}
		var rows []*row
		var longest float64
		for _, system := range allSystems {
			if r := res.find(t.shape, system); r != nil {
				rows = append(rows, r)
				longest = max(longest, r.Summary[t.metric].Max)
			}
		}
		if longest == 0 || len(rows) < 2 {
			continue
		}
		better := "more"
		if t.atMost {
			better = "less"
		}
		y += step
		fmt.Fprintf(&b, `<text x="%d" y="%d"><tspan font-weight="600">%s</tspan><tspan dx="10" fill="#59636e">%s, %s is better</tspan></text>`+"\n",
			margin, y, html.EscapeString(rows[0].Title), headings[t.metric], better)
		x := func(v float64) float64 { return barStart + barLength*max(v, 0)/longest }
		for _, r := range rows {
			y += step
			s, style := r.Summary[t.metric], chartStyles[r.System]
			fmt.Fprintf(&b, `<text x="%d" y="%d">%s</text>`, margin, y, style.label)
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, barStart, y-13, x(s.Median)-barStart, style.colour)
			fmt.Fprintf(&b, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, x(s.Min), y-5, x(s.Max))
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", x(s.Max)+8, y, formatNumber(s.Median))
		}
		y += step / 2
	}
	y += step
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>SOE against NATS and a bare relay</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s<text x="%[4]d" y="%[5]d" font-size="11" fill="#59636e">Bars are medians, and lines the range of the rounds. %[6]s</text>
</svg>
`, width, y+margin/2, b.String(), margin, y-4, html.EscapeString(res.Machine))
}
