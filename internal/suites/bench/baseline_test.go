// Package bench measures speed, memory and scale; `make bench` runs it all.
//
// What depends only on pacing is measured in virtual time, by tests, since
// synctest cannot run in a benchmark. CPU and memory are measured by benchmarks
// in processes of their own. The baseline of both is package bare.
package bench

import (
	"flag"
	"testing"
)

var full = flag.Bool("full", false, "also measure what is too slow for every test run")

func needFull(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
}
