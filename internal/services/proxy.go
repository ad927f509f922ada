package services

import (
	"context"
	"net"
	"sync"
)

// Proxy forwards TCP connections. While it is cut it behaves as a broken network
// does: nothing passes, not even a close, and what was sent arrives after Mend.
type Proxy struct {
	// Address is the HOST:PORT to use in the target's place.
	Address string

	target            string
	requests, replies gate
	stop              context.CancelFunc
	running           sync.WaitGroup
}

// NewProxy listens on loopback and forwards to target, a HOST:PORT.
func NewProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", address("0"))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	p := &Proxy{Address: listener.Addr().String(), target: target, stop: stop}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.forward(ctx, client) })
		}
	})
	return p, nil
}

// Cut black-holes old and new connections.
func (p *Proxy) Cut() {
	p.requests.shut()
	p.replies.shut()
}

// CutReplies lets requests reach the target, and nothing come back.
func (p *Proxy) CutReplies() { p.replies.shut() }

// Mend undoes Cut and CutReplies.
func (p *Proxy) Mend() {
	p.requests.open()
	p.replies.open()
}

// Close ends every connection and stops listening.
func (p *Proxy) Close() {
	p.stop()
	p.running.Wait()
}

func (p *Proxy) forward(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	if !p.requests.pass(ctx) {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var both sync.WaitGroup
	both.Go(func() { p.requests.copy(ctx, server, client) })
	p.replies.copy(ctx, client, server)
	cancel()
	both.Wait()
}

// gate holds up one direction of every connection.
type gate struct {
	mu     sync.Mutex
	opened chan struct{} // nil while open
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// pass waits until the gate is open, and returns false if ctx ends first.
func (g *gate) pass(ctx context.Context) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// copy passes on what it reads, and then its end.
func (g *gate) copy(ctx context.Context, to, from net.Conn) {
	defer func() { _ = to.(*net.TCPConn).CloseWrite() }()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		if !g.pass(ctx) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
