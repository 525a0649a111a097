// Package simulation holds the fault simulation: real Consumers and SDK clients
// against the in-process AWS, in virtual time. A seed picks the fleet, its
// settings and a schedule of faults, and a checker that shares no code with the
// library judges the history.
//
//	go test ./internal/suites/simulation -run TestSimulation -v -timeout 0 -seeds 5000 -first 1
//	go test ./internal/suites/simulation -run TestMutationsAreCaught -v -mutate
//
// A seed fixes neither goroutine scheduling nor the library's jitter, so a
// failure may take several runs to come again.
package simulation
