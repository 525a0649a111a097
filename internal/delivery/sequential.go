package delivery

import "github.com/kinlease/kinlease/internal/ledger"

// sequential makes one call for each record.
type sequential[R any] struct {
	intake *intake[R]
	caller *caller[R]
}

func (s *sequential[R]) next() *page { return s.intake.next() }

func (s *sequential[R]) dispatch(p *page) bool {
	record, ticket := make([]R, 1), make([]ledger.Ticket[R], 1)
	return s.intake.each(p, func(e entry[R]) bool {
		record[0], ticket[0] = e.record, e.ticket
		return s.caller.call(record, ticket, false)
	})
}

func (s *sequential[R]) finish() {}
