// Package sources is the one place that chooses a stream's source by its name.
package sources

import (
	"fmt"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/tablestream"
)

// Open returns a stream's source. It does no I/O.
func Open(clients *awscall.Clients, ref model.StreamRef, config source.Config) source.Source {
	_, isTable := ref.Table()
	if isTable {
		return tablestream.New(clients, ref, config)
	}
	return kinesis.New(clients.Kinesis, ref, config)
}

// TraitsOf returns those of the source that Open would return.
func TraitsOf(ref model.StreamRef) model.Traits {
	_, isTable := ref.Table()
	if isTable {
		return tablestream.Traits()
	}
	return model.Traits{}
}

// CheckFanOut refuses a stream that can only be polled.
func CheckFanOut(ref model.StreamRef) error {
	if TraitsOf(ref).NoFanOut {
		return fmt.Errorf("%q has no enhanced fan-out, which only Kinesis offers: read it without, "+
			"in a Consumer of its own if other streams need fan-out", ref)
	}
	return nil
}
