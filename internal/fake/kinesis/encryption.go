package kinesis

import "math"

type encryption struct {
	keyID  string // empty if the stream is not encrypted
	denied bool
}

// Encrypt puts a stream under a KMS key. As on AWS, the records that it holds already stay plain.
func (s *Service) Encrypt(name, keyID string) error {
	return s.withStream(name, func(st *stream) error {
		for _, sh := range st.shards {
			sh.plain = min(sh.end, sh.firstEncrypted())
		}
		st.encryption.keyID = keyID
		return nil
	})
}

// DenyKey makes GetRecords fail whenever its reply would have an encrypted record. Subscriptions are not affected.
func (s *Service) DenyKey(name string) error {
	return s.withStream(name, func(st *stream) error {
		st.encryption.denied = true
		return nil
	})
}

func (sh *shard) firstEncrypted() int {
	if sh.stream.encryption.keyID == "" {
		return math.MaxInt
	}
	return sh.plain
}

func (st *stream) decrypt(b batch) error {
	if st.encryption.denied && b.to > max(b.from, b.firstEncrypted) {
		return refuse(codeKeyDenied, "The caller may not use the key %s.", st.encryption.keyID)
	}
	return nil
}
