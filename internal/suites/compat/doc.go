// Package compat compares the working tree with each released commit, which it
// takes from git history and builds with that commit's own go.mod. It checks the
// exported API, the command's verbs and flags, and a fleet of both versions.
//
// A test that lacks the commit or apidiff is skipped, unless
// KINLEASE_COMPAT_REQUIRED is set. This installs apidiff and skips nothing:
//
//	make compat
package compat
