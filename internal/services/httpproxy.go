package services

import (
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
)

// HTTPProxy forwards HTTP requests with their Host header, so signatures stay
// valid. It is cut and mended as a [Proxy] is.
type HTTPProxy struct {
	*Proxy
	// Endpoint is the URL to use in the target's place.
	Endpoint string

	server    *http.Server
	transport *http.Transport

	mu     sync.Mutex
	share  float64
	random *rand.Rand
	failed int
}

// NewHTTPProxy listens on loopback and forwards to target, a URL.
func NewHTTPProxy(target string) (*HTTPProxy, error) {
	to, err := url.Parse(target)
	if err != nil {
		return nil, err
	}
	p := &HTTPProxy{transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(to)
			r.Out.Host = r.In.Host
		},
		Transport: p.transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	p.server = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch status := p.draw(); status {
		case 0:
			forward.ServeHTTP(w, r)
		case http.StatusInternalServerError:
			forward.ServeHTTP(lostReply{}, r)
			w.WriteHeader(status)
		default:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
		}
	})}
	listener, err := net.Listen("tcp", address("0"))
	if err != nil {
		return nil, err
	}
	if p.Proxy, err = NewProxy(listener.Addr().String()); err != nil {
		_ = listener.Close()
		return nil, err
	}
	go func() { _ = p.server.Serve(listener) }()
	p.Endpoint = "http://" + p.Address
	return p, nil
}

// Fail answers that share of requests with an error, until it is called with 0. Half
// get 503 and never reach the target. Half get 500 after the target has carried them out.
func (p *HTTPProxy) Fail(share float64, seed uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.share, p.random = share, rand.New(rand.NewPCG(seed, 0))
}

// Failed counts the requests that Fail has spoiled.
func (p *HTTPProxy) Failed() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failed
}

// draw returns the status with which to fail the next request, or 0.
func (p *HTTPProxy) draw() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.share == 0 || p.random.Float64() >= p.share {
		return 0
	}
	p.failed++
	return []int{http.StatusInternalServerError, http.StatusServiceUnavailable}[p.random.IntN(2)]
}

// Close ends every connection and stops listening.
func (p *HTTPProxy) Close() {
	p.Proxy.Close()
	_ = p.server.Close()
	p.transport.CloseIdleConnections()
}

// lostReply is a ResponseWriter that leads nowhere.
type lostReply struct{}

func (lostReply) Header() http.Header         { return http.Header{} }
func (lostReply) Write(b []byte) (int, error) { return len(b), nil }
func (lostReply) WriteHeader(int)             {}
