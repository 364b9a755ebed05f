//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
)

// A timeline is the count of successful calls, sampled through a run.
type timeline struct {
	samples []sample
	// stop ends the sampling, after which samples may be read.
	stop func()
}

// A sample is the total of successful calls at one moment.
type sample struct {
	at    time.Time
	calls uint64
}

// startTimeline samples the load until stop is called. A run of the expected length gets
// about one sample for each pixel of the plot.
func startTimeline(load *verify.Load, expected time.Duration) *timeline {
	l := &timeline{}
	stop, stopped := make(chan struct{}), make(chan struct{})
	l.stop = sync.OnceFunc(func() { close(stop); <-stopped })
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(max(expected/plotWidth, 25*time.Millisecond))
		defer ticker.Stop()
		for {
			l.samples = append(l.samples, sample{time.Now(), load.Counts().Calls})
			select {
			case <-ticker.C:
			case <-stop:
				return
			}
		}
	}()
	return l
}

// The picture is calls per second, above one row for each fault.
const (
	left, right           = 190, 200
	top                   = 70
	plotWidth, plotHeight = 1000, 200
	rowHeight             = 20
	textColor, gridColor  = "#1f2933", "#e4e7eb"
	callColor, faultColor = "#2f6fb3", "#d9822b"
)

// A canvas collects SVG elements.
type canvas struct{ bytes.Buffer }

func (c *canvas) text(x, y float64, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(text))
}

func (c *canvas) box(x, y, width, height float64, color string, opacity float64) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s" opacity="%g"/>`+"\n", x, y, width, height, color, opacity)
}

// roundStep returns 1, 2 or 5 times a power of ten, which divides span into at most the given parts.
func roundStep(span, parts float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, step := range []float64{power, 2 * power, 5 * power} {
			if step*parts >= span {
				return step
			}
		}
	}
}

// draw returns the picture as SVG. The timeline must have been stopped.
func (l *timeline) draw(title string, outcomes []faults.Outcome) []byte {
	summaries := summarize(outcomes)
	const baseline = top + plotHeight
	width, bottom := float64(left+plotWidth+right), float64(baseline+14+rowHeight*len(summaries))
	start := l.samples[0].at
	seconds := max(l.samples[len(l.samples)-1].at.Sub(start).Seconds(), 1)
	x := func(at time.Time) float64 { return left + plotWidth*min(at.Sub(start).Seconds()/seconds, 1) }
	rates := make([]float64, len(l.samples))
	for i, s := range l.samples[1:] {
		rates[i+1] = float64(s.calls-l.samples[i].calls) / s.at.Sub(l.samples[i].at).Seconds()
	}
	step := roundStep(slices.Max(rates), 5)
	maxRate := step * max(math.Ceil(slices.Max(rates)/step), 1)
	y := func(rate float64) float64 { return baseline - plotHeight*rate/maxRate }

	var c canvas
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %g %g" font-family="sans-serif" font-size="13" fill="%s">`+"\n", width, bottom+36, textColor)
	c.box(0, 0, width, bottom+36, "white", 1)
	fmt.Fprintf(&c, `<text x="%d" y="28" font-size="17" font-weight="bold">%s</text>`+"\n", left, html.EscapeString(title))
	c.text(left, top-12, "start", "Successful calls per second. Each bar below runs from a fault until the cluster is whole again.")
	for rate := 0.0; rate <= maxRate; rate += step {
		c.box(left, y(rate), plotWidth, 1, gridColor, 1)
		c.text(left-10, y(rate)+4, "end", strconv.FormatFloat(rate, 'f', 0, 64))
	}
	for second := 0.0; second <= seconds; second += roundStep(seconds, 12) {
		at := left + plotWidth*second/seconds
		c.box(at, baseline, 1, bottom-baseline, gridColor, 1)
		c.text(at, bottom+18, "middle", fmt.Sprintf("%.0f s", second))
	}
	c.text(width-90, baseline+4, "end", "median gap")
	c.text(width-20, baseline+4, "end", "worst")
	for i, s := range summaries {
		row := float64(baseline + 14 + rowHeight*i)
		c.box(left, row+rowHeight/2, plotWidth, 1, gridColor, 1)
		c.text(left-10, row+14, "end", s.name)
		c.text(width-90, row+14, "end", formatMillis(median(s.gaps)))
		c.text(width-20, row+14, "end", formatMillis(slices.Max(s.gaps)))
		for _, o := range s.outcomes {
			c.box(x(o.Start), top, 1, row-top+4, faultColor, 0.3)
			c.box(x(o.Start), row+4, max(x(o.End)-x(o.Start), 2), rowHeight-8, faultColor, 1)
		}
	}
	fmt.Fprintf(&c, `<path fill="%s" opacity="0.85" d="M%d %d`, callColor, left, baseline)
	for i, s := range l.samples[1:] {
		fmt.Fprintf(&c, "V%.1fH%.1f", y(rates[i+1]), x(s.at))
	}
	fmt.Fprintf(&c, `V%dZ"/>`+"\n</svg>\n", baseline)
	return c.Bytes()
}
