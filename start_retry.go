package kinlease

import (
	"context"
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// doubtLimit is how long the start outlasts an error that may or may not pass, such as missing credentials.
const doubtLimit = time.Minute

// retryUntilDone repeats a step of the start until it succeeds, fails permanently or ctx ends.
func retryUntilDone(ctx context.Context, observe func(error), step func(context.Context) error) error {
	backoff := retry.UntilAnswered()
	// Only doubtful attempts and the waits after them count, so an outage between two uses up no patience.
	var doubted time.Duration
	for {
		began := time.Now()
		err := step(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		doubtful := awscall.Doubtful(err)
		if isPermanent(err) || doubtful && doubted >= doubtLimit {
			return err
		}
		observe(err)
		if err == nil {
			return nil
		}
		err = retry.Sleep(ctx, backoff.Next())
		if err != nil {
			return err
		}
		if doubtful {
			doubted += time.Since(began)
		}
	}
}

// isPermanent reports whether an error at the start would only be met again.
func isPermanent(err error) bool {
	switch awscall.KindOf(err) {
	case awscall.Denied, awscall.Invalid:
		return true
	case awscall.Missing:
		return !awscall.Doubtful(err)
	}
	return errors.Is(err, model.ErrIncompatible)
}
