package delivery

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var errGoexit = errors.New("the handler ended its goroutine without returning")

// Protect turns a panic in the application's code into an error.
func Protect(call func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("panic: %w\n%s", value, debug.Stack())
		default:
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return call()
}
