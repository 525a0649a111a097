package kinlease

import (
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/source"
)

// sequential makes one call for each record, with no goroutine, timer, channel or
// context of its own. A call stays open until the page's next record is ready, so
// that the ledger can pass it on.
type sequential struct {
	*delivery
	record [1]*Record // nil while no call is open
	ticket [1]ticket
	open   ledger.Call
	result error
}

func (s *sequential) dispatch(page *source.Page) bool {
	defer page.Done()
	defer s.finish()
	return page.Each(s.unpack, func(item *source.Item) bool {
		r := s.newRecord(page, item)
		if !s.relay(r, item) && !s.begin(r, item) {
			return false
		}
		s.record[0], s.ticket[0], s.result = r, r.ticket, errGoexit
		s.result = s.handle(s.open.Context(), s.record[:], s.ticket[:])
		return true
	})
}

// relay makes the checks of admit, but never waits.
func (s *sequential) relay(r *Record, item *source.Item) (ok bool) {
	if s.manual || s.record[0] == nil || s.result != nil || s.consumer.pause.isShut() {
		return false
	}
	if now := s.now(); s.mayCall(now) {
		r.ticket, ok = s.ledger.Relay(s.open, s.ticket[0], &item.Position, r, now)
	}
	return ok
}

func (s *sequential) begin(r *Record, item *source.Item) (ok bool) {
	s.finish()
	r.ticket = s.ledger.Add(&item.Position, r)
	s.ticket[0] = r.ticket
	s.open, ok = s.admit(s.ticket[:], false)
	return ok
}

func (s *sequential) finish() {
	if s.record[0] != nil {
		s.ledger.Finish(s.open, s.ticket[:], s.result)
		s.record[0], s.result = nil, nil
	}
}
