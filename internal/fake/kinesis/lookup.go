package kinesis

// Finds reports whether the stream, consumer and shard that a request names exist.
func (s *Service) Finds(r *Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lookUp(r) == nil
}

func (s *Service) lookUp(r *Request) error {
	st, err := s.stream(r.Stream)
	if err == nil && r.input.ConsumerARN != "" {
		_, err = st.consumer(&r.input)
	}
	if err == nil && r.Shard != "" {
		_, err = s.shardToRead(st, r.Shard, s.clock())
	}
	return err
}

func (s *Service) dryRun(r *Request) error {
	if s.opts.DryRun == DryRunLooksUp {
		if err := s.lookUp(r); err != nil {
			return err
		}
	}
	return refuse(codeDryRun, "%s would have succeeded, but DryRun is set.", r.operation)
}
