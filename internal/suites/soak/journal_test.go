//go:build unix

package soak

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// entry says that a consumer handled a record.
type entry struct {
	id    uint32
	lease lease
	at    time.Duration // since the process started
}

type lease struct{ shard, epoch uint16 }

const entrySize = int(unsafe.Sizeof(entry{}))

// journal is a file of entries, mapped into both the consumer and the test. An
// entry outlives a kill as soon as it is added, and costs no system call.
type journal struct {
	mapped []byte
	length *atomic.Int64 // in the place of a first entry
	slots  []entry
	adding sync.Mutex
}

// createJournal makes a sparse file with room for the given number of entries.
func createJournal(path string, room int) (*journal, error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	if err := os.Truncate(path, int64(room+1)*int64(entrySize)); err != nil {
		return nil, err
	}
	return openJournal(path)
}

func openJournal(path string) (*journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // nothing is written through it
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	mapped, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	start := unsafe.Pointer(&mapped[0])
	return &journal{mapped: mapped, length: (*atomic.Int64)(start), slots: unsafe.Slice((*entry)(start), len(mapped)/entrySize)[1:]}, nil
}

func (j *journal) add(e entry) {
	j.adding.Lock()
	defer j.adding.Unlock()
	j.slots[j.length.Load()] = e
	j.length.Add(1)
}

func (j *journal) entries() []entry { return j.slots[:j.length.Load()] }

func (j *journal) close() error { return syscall.Munmap(j.mapped) }
