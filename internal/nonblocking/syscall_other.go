//go:build !unix

package nonblocking

import "errors"

// A socket cannot be written without waiting here.
const supported = false

func read(uintptr, []byte) (int, error)        { return 0, errors.ErrUnsupported }
func write(uintptr, []byte, bool) (int, error) { return 0, errors.ErrUnsupported }
