package kinlease

import "github.com/kinlease/kinlease/internal/bridge"

func init() {
	bridge.Position = func(p any) any { return p.(Position).position }
}
