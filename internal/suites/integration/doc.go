// Package integration holds the tests that use servers this project did not write.
//
// The conformance suite sends the same SDK calls to testutil and to those servers, so that the
// former cannot drift. It always runs against testutil. The build tag "integration" adds the
// outside servers, whose configuration other tests with that tag get from outside.Config().
package integration
