package delivery

import "context"

type endingKey struct{}

// WithEnding returns a context for which Ending gives the channel.
func WithEnding(ctx context.Context, ending <-chan struct{}) context.Context {
	return context.WithValue(ctx, endingKey{}, ending)
}

// Ending returns the channel that is closed once the lease of a call's records is ending, or nil.
func Ending(ctx context.Context) <-chan struct{} {
	ending, _ := ctx.Value(endingKey{}).(<-chan struct{})
	return ending
}
