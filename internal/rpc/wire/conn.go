package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"tabletd/internal/codec"
	"tabletd/internal/peer"
)

const (
	readBufferBytes = 4 << 10
	// maxPooledBytes keeps one huge frame from pinning its memory for good.
	maxPooledBytes = 4 << 20
)

// buffers is the memory of one call. Connections share it through a pool.
type buffers struct{ request, reply []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

// conn is one client. One goroutine at a time serves it and owns the fields
// outside mu, except that a watcher has `in` while a slow call runs.
type conn struct {
	server    *Server
	socket    net.Conn // closing it never blocks
	stream    net.Conn // socket, or TLS over it
	in        *bufio.Reader
	pastLimit bool
	untold    bool // so far past the limit that a client is not told why it is closed
	ctx       context.Context
	cancel    context.CancelCauseFunc

	spokeThrift bool  // a whole message has arrived
	unreported  error // why a call with no reply failed; the next answered call is told
	buffers     *buffers
	current     request

	mu struct {
		sync.Mutex
		busy      bool          // from a call's start until its reply is written
		watchable bool          // a handler is running that a hang-up should cancel
		swept     bool          // the sweeper has seen that handler before
		watcher   chan struct{} // closed when the goroutine that watches it ends
	}
}

func newConn(s *Server, socket net.Conn, pastLimit bool) *conn {
	c := &conn{server: s, socket: socket, stream: socket, pastLimit: pastLimit}
	c.ctx, c.cancel = context.WithCancelCause(context.WithValue(s.calls, addressKey{}, socket.RemoteAddr().String()))
	return c
}

func (c *conn) start() {
	switch {
	case !c.handshake():
		c.close()
	case c.isPeer():
		c.handOver()
	case c.untold:
		c.close()
	case c.pastLimit:
		c.refusePastLimit()
		c.close()
	default:
		c.serve()
	}
}

func (c *conn) handshake() bool {
	if config := c.server.options.TLS; config != nil {
		timeout := c.server.options.IOTimeout
		if c.pastLimit {
			timeout = min(timeout, lingerTimeout)
		}
		secure := tls.Server(c.socket, config)
		_ = c.socket.SetDeadline(time.Now().Add(timeout))
		if err := secure.Handshake(); err != nil {
			c.refuseHandshake(err)
			return false
		}
		_ = c.socket.SetDeadline(time.Time{})
		c.stream = secure
	}
	c.in = bufio.NewReaderSize(c.stream, readBufferBytes)
	return true
}

// isPeer waits for the connection's first bytes, and reports whether they are another server's.
func (c *conn) isPeer() bool {
	if c.server.options.Peers == nil {
		return false
	}
	defer c.readForever()
	if c.pastLimit {
		c.readWithin(peekTimeout)
	}
	if first, err := c.in.Peek(1); err != nil || first[0] != peer.Magic[0] {
		return false
	}
	return string(c.peek(func(start []byte) bool { return len(start) >= len(peer.Magic) })) == peer.Magic
}

func (c *conn) handOver() {
	c.cancel(nil)
	c.server.forget(c)
	c.server.options.Peers.Accept(c.stream)
}

// serve runs calls until the connection ends. Goexit cannot be stopped, so
// after it, or a panic, a new goroutine takes over.
func (c *conn) serve() {
	defer func() {
		if c.current.running {
			go c.resume(c.logCrash(recover()))
		} else {
			c.close()
		}
	}()
	for c.serveFrame() {
	}
}

func (c *conn) resume(crash error) {
	// The handler may have lent its bytes to a goroutine that still has them.
	c.buffers = new(buffers)
	if c.finishCall(OutcomePanic, crash) {
		c.serve()
	} else {
		c.close()
	}
}

// serveFrame handles the next frame, and reports whether to go on.
func (c *conn) serveFrame() bool {
	if _, err := c.in.Peek(1); err != nil {
		return false
	}
	// A frame that came in one piece needs no deadline.
	timed := c.in.Buffered() < codec.FramePrefix
	if timed {
		c.readWithin(c.server.options.IOTimeout)
	}
	prefix, err := c.in.Peek(codec.FramePrefix)
	if err != nil {
		return c.refuseCutFrame(nil, err)
	}
	if refuse := c.foreignClient(prefix); refuse != nil {
		refuse()
		return false
	}
	size := int(binary.BigEndian.Uint32(prefix))
	_, _ = c.in.Discard(codec.FramePrefix)
	if size > c.server.options.MaxFrameBytes {
		return c.refuseOversized(size)
	}
	if !timed && c.in.Buffered() < size {
		timed = true
		c.readWithin(c.server.options.IOTimeout)
	}
	c.buffers = bufferPool.Get().(*buffers)
	if c.buffers.request, err = codec.ReadMessage(c.in, c.buffers.request, size); err != nil {
		return c.refuseCutFrame(c.buffers.request, err)
	}
	if timed {
		c.readForever()
	}
	return c.serveMessage(c.buffers.request)
}

func (c *conn) releaseBuffers() {
	if b := c.buffers; b != nil && cap(b.request) <= maxPooledBytes && cap(b.reply) <= maxPooledBytes {
		bufferPool.Put(b)
	}
	c.buffers = nil
}

// Setting a deadline fails only on a closed connection, as the next read or write then does.
func (c *conn) readWithin(d time.Duration) { _ = c.socket.SetReadDeadline(time.Now().Add(d)) }
func (c *conn) readForever()               { _ = c.socket.SetReadDeadline(time.Time{}) }

func (c *conn) write(b []byte) bool {
	timeout := c.server.options.IOTimeout
	_ = c.socket.SetWriteDeadline(time.Now().Add(timeout))
	_, err := c.stream.Write(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.logRefusal(fmt.Errorf("the client did not read its reply within %v", timeout))
	}
	return err == nil
}

func (c *conn) close() {
	c.cancel(errHungUp)
	c.markIdle() // closing TLS can wait on the client, and Shutdown must not
	if c.server.isStopping() {
		_ = c.socket.Close()
	}
	_ = c.stream.Close()
	c.server.forget(c)
}

// markBusy keeps Shutdown from closing the connection. It fails if Shutdown came first.
func (c *conn) markBusy(watchable bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server.isStopping() {
		return false
	}
	c.mu.busy, c.mu.watchable, c.mu.swept = true, watchable, false
	return true
}

func (c *conn) markIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mu.busy = false
}

func (c *conn) closeIfIdle() (closed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.mu.busy {
		_ = c.socket.Close()
	}
	return !c.mu.busy
}

// watchIfSlow starts waiting for a hang-up if the same call ran at the last sweep.
func (c *conn) watchIfSlow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.mu.watchable || c.mu.watcher != nil {
		return
	}
	if !c.mu.swept {
		c.mu.swept = true
		return
	}
	done := make(chan struct{})
	c.mu.watcher = done
	go func() {
		defer close(done)
		// Bytes instead of an error are further calls, which must still run.
		if _, err := c.in.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			c.cancel(errHungUp)
		}
	}()
}

func (c *conn) stopWatching() {
	c.mu.Lock()
	watcher := c.mu.watcher
	c.mu.watchable, c.mu.watcher = false, nil
	c.mu.Unlock()
	if watcher != nil {
		c.readWithin(-time.Second)
		<-watcher
		c.readForever()
	}
}
