// Package scenarios holds only tests. They run real Consumers through the public
// API, in virtual time, on the harness in package rig. Each file covers one behaviour.
//
// TestFigure tests check the figures in the docs, and log what they measure under -v.
// TestAtScale tests are skipped or made smaller under the race detector.
package scenarios
