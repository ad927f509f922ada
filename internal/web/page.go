package web

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"sync/atomic"

	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/status"
	"tabletd/internal/tserver"
	"tabletd/thrift/admin"
)

// maxRenders bounds the pages being made at once, each of which visits every tablet.
const maxRenders = 2

// Source is where the page gets what it shows.
type Source struct {
	// Login exchanges a password for a credential, and is slow to refuse one.
	Login func(ctx context.Context, user string, password []byte) ([]byte, error)
	// Admin checks the credential's permissions.
	Admin interface {
		Status(ctx context.Context, credential []byte) (*admin.ServerStatus, error)
		Tablets(ctx context.Context, credential []byte, table string) ([]*admin.TabletInfo, error)
	}
	// Totals feeds the charts.
	Totals func() tserver.Totals
}

// Page is the status page. It answers 503 until it is opened.
type Page struct {
	thriftTLS *tls.Config
	logger    *slog.Logger
	source    atomic.Pointer[Source]
	history   history
	renders   chan struct{}
}

// NewPage returns a page that has nothing to show yet. thriftTLS is the Thrift
// port's, or nil: this port has none, and must not be a way around that.
func NewPage(thriftTLS *tls.Config, logger *slog.Logger) *Page {
	return &Page{thriftTLS: thriftTLS, logger: logger, renders: make(chan struct{}, maxRenders)}
}

// Open starts showing a server. stop ends the sampling for the charts.
func (p *Page) Open(source Source) (stop func()) {
	stop = p.history.follow(source.Totals)
	p.source.Store(&source)
	return stop
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")

	source := p.source.Load()
	user, password, given := r.BasicAuth()
	// These refusals come before the challenge, so that no browser sends a password.
	switch peer, _ := netip.ParseAddrPort(r.RemoteAddr); {
	case p.thriftTLS != nil && p.thriftTLS.ClientAuth != tls.NoClientCert:
		answer(w, http.StatusForbidden, "This server demands a client certificate, which this port cannot check. Run: tabletd status")
	case p.thriftTLS != nil && !peer.Addr().IsLoopback():
		answer(w, http.StatusForbidden, "This server uses TLS and this port does not, so the status page takes a password only from the "+
			"server's own machine. Come through an SSH tunnel or an HTTPS proxy there, or run: tabletd status")
	case source == nil:
		answer(w, http.StatusServiceUnavailable, "The server is starting.")
	case !given:
		challenge(w, "Log in as a user who has the permission System.SYSTEM, such as root.")
	default:
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout*2/3) // leaves time to say so
		defer cancel()
		html, err := p.render(ctx, source, user, password, parseQuery(r.URL.Query()))
		if err != nil {
			p.refuse(ctx, w, err)
			return
		}
		header.Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(html) // the client has left
	}
}

func (p *Page) render(ctx context.Context, source *Source, user, password string, q query) ([]byte, error) {
	credential, err := source.Login(ctx, user, []byte(password))
	if err != nil {
		return nil, err
	}
	select {
	case p.renders <- struct{}{}:
		defer func() { <-p.renders }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	found, err := source.Admin.Status(ctx, credential)
	if err != nil {
		return nil, err
	}
	v := newView(status.NewReport(found), q, p.history.charts(len(found.Servers) > 0))
	if v.Query.Table != "" {
		tablets, err := source.Admin.Tablets(ctx, credential, v.Query.Table)
		v.listTablets(tablets, err)
	}
	return v.html()
}

func (p *Page) refuse(ctx context.Context, w http.ResponseWriter, err error) {
	_, wrongPassword := errors.AsType[*security.Error](err)
	if _, denied := errors.AsType[*admin.Denied](err); denied || wrongPassword {
		// After a 403 a browser would never ask for another user.
		challenge(w, message(err))
		return
	}
	if ctx.Err() == nil {
		p.logger.Warn("the status page could not be shown", "error", guard.Redact(err))
	}
	answer(w, http.StatusServiceUnavailable, message(err))
}

func challenge(w http.ResponseWriter, text string) {
	w.Header().Set("WWW-Authenticate", `Basic realm="tabletd", charset="UTF-8"`)
	answer(w, http.StatusUnauthorized, text)
}

// message takes an exception's own words.
func message(err error) string {
	if exception, ok := err.(interface{ GetMsg() string }); ok {
		return status.Printable(exception.GetMsg())
	}
	return status.Printable(err.Error())
}
