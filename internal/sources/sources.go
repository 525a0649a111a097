// Package sources is the one place that chooses a stream's source by its name.
package sources

import (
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
