// Package drills plays incidents with the built command, over loopback and in real time. It has only tests.
package drills
