// Package drills plays incidents with the built command, over loopback and in real time. It has
// only tests. They are left out under the race detector, which does not see into that process.
package drills
