// Package integration holds the tests that use servers this project did not write.
//
// The conformance suite sends the same SDK calls to testutil and to those servers, so that the
// former cannot drift. It always runs against testutil. The build tag "integration" adds
// LocalStack, which `make test-localstack` starts, and the tests of whole fleets. `make test-aws`
// puts a real account in its place.
package integration
