// Package faults holds only tests: real Consumers meet faults in virtual time.
//
// The tests named TestCaseNN restate failures reported against other Kinesis
// consumers. TestFigure tests log what they measure under -v.
package faults
