//go:build !unix

package peer

import (
	"errors"
	"os"
	"time"
)

// quiet reports whether the socket is open with nothing to read. If not, it is
// of no further use.
func (l *link) quiet() bool {
	l.readWithin(time.Millisecond)
	defer l.readForever()
	_, err := l.socket.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded)
}
