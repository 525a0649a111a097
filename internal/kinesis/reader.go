package kinesis

import (
	"context"
	"errors"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/position"
	"github.com/kinlease/kinlease/internal/source"
)

// errRoutine stands for a failure that is not worth reporting, since the next call is expected to succeed.
var errRoutine = errors.New("the call is to be repeated")

// transport fetches one shard's pages, by polling or by enhanced fan-out, and moves the cursor over them.
type transport interface {
	fetch(context.Context, source.Hints) (*source.Page, error)
	close()
}

// reader returns a gap ahead of the result of the fetch that found it.
type reader struct {
	client    *client
	shardID   string
	cursor    *cursor
	transport transport
	pacer     *pacer       // of the shard's GetRecords calls
	page      *source.Page // fetched and not yet returned
	err       error        // likewise
}

func (r *reader) Next(ctx context.Context, hints source.Hints) (page *source.Page, err error) {
	if r.page == nil && r.err == nil {
		r.cursor.hints = hints
		r.page, r.err = r.transport.fetch(ctx, hints)
	}
	err = r.answerQuestion(ctx)
	if err != nil {
		return nil, err
	}
	if gap := r.cursor.gaps.take(); gap != nil {
		return nil, gap
	}
	page, err, r.page, r.err = r.page, r.err, nil, nil
	return page, err
}

// answerQuestion settles whether there is a gap before the page that has been fetched.
func (r *reader) answerQuestion(ctx context.Context) (err error) {
	question := r.cursor.gaps.question
	if question == nil {
		return nil
	}
	witness := question.witness
	if witness == position.WitnessUnknown {
		witness, err = findWitness(ctx, r.client, r.shardID, question, r.pacer)
	}
	if err == nil {
		r.cursor.gaps.answer(witness, r.cursor.hints.Retention, r.client.clock.Now())
	}
	return err
}

func (r *reader) Close() {
	r.transport.close()
	if r.page != nil {
		r.page.Done()
	}
}

// rejectsPosition reports whether an error may mean that Kinesis does not know the position asked for.
func rejectsPosition(err error) bool {
	kind := awscall.KindOf(err)
	return kind == awscall.Invalid || kind == awscall.Missing
}

// checkExists returns ErrGone if a shard that keeps being refused has expired.
func checkExists(ctx context.Context, c *client, shardID string, refusals int) error {
	if refusals < maxRejections {
		return nil
	}
	answer, err := c.exists(ctx, shardID)
	if answer == source.Absent || answer == source.Refused && refusals > 2*maxRejections {
		return source.ErrGone
	}
	return err
}
