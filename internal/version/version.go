// Package version tells which version of kinlease is running.
package version

import "runtime/debug"

const module = "github.com/kinlease/kinlease"

// String returns the version that the Go toolchain recorded, or "(devel)" if it recorded none.
func String() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == module && m.Replace == nil && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
