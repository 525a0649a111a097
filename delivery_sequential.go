package kinlease

// sequential makes one call for each record.
type sequential struct {
	*delivery
	record [1]*Record
	ticket [1]ticket
}

func (s *sequential) dispatch(page *timedPage) bool {
	defer page.Done()
	defer clear(s.record[:])
	return s.each(page, func(r *Record) bool {
		s.record[0], s.ticket[0] = r, r.ticket
		return s.call(s.record[:], s.ticket[:], false)
	})
}

func (s *sequential) finish() {}
