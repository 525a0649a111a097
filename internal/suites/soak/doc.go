// Package soak tests consumers as real processes, under real signals, while a
// producer keeps writing. Its test binary is also the consumer.
//
// The tests are small by default. For the full size:
//
//	go test ./internal/suites/soak -v -timeout 30m -records 10000000
package soak
