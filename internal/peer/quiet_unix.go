//go:build unix

package peer

import (
	"errors"
	"syscall"
)

// quiet reports, without waiting, whether the socket is open with nothing to
// read. If not, it is of no further use.
func (l *link) quiet() (quiet bool) {
	raw, err := l.socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Read(func(fd uintptr) bool {
		var one [1]byte
		_, err := syscall.Read(int(fd), one[:])
		quiet = errors.Is(err, syscall.EAGAIN)
		return true
	})
	return quiet
}
