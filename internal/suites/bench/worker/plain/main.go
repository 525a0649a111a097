//go:build linux

// Command plain is the benchmarks' worker.
package main

import "github.com/kinlease/kinlease/internal/suites/bench/worker"

func main() { worker.Main(worker.Wiring{}) }
