package delivery

import "github.com/kinlease/kinlease/internal/ledger"

// sequential makes one call for each record.
type sequential[R any] struct {
	intake *intake[R]
	caller *caller[R]
	// These are the arguments of the call under way.
	record [1]R
	ticket [1]ledger.Ticket[R]
}

func (s *sequential[R]) next() *page { return s.intake.next() }

func (s *sequential[R]) dispatch(p *page) bool {
	admitted := s.intake.each(p, s.call)
	clear(s.record[:])
	clear(s.ticket[:])
	return admitted
}

func (s *sequential[R]) call(e entry[R]) bool {
	s.record[0] = e.record
	s.ticket[0] = e.ticket
	return s.caller.call(s.record[:], s.ticket[:], false)
}

func (s *sequential[R]) finish() {}
