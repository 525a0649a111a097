package fake

import (
	"slices"
	"sync"
)

// hooks is a list of functions that can change while they are being called.
type hooks[F any] struct {
	mu   sync.Mutex
	list []*F // replaced, never modified
}

func (h *hooks[F]) add(f F) (remove func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.list = append(slices.Clip(h.list), &f)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.list = slices.DeleteFunc(slices.Clone(h.list), func(other *F) bool { return other == &f })
	}
}

func (h *hooks[F]) current() []*F {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.list
}
