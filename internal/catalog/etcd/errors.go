package etcd

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tabletd/internal/catalog"
)

var (
	errClosed       = errors.New("the catalog is closed")
	otherThanHangUp = regexp.MustCompile(`etcdserver:|dialing|x509:`)
)

// staleToken reports whether logging in again may help. etcd 3.4 gives the last
// of these no code.
func staleToken(err error) bool {
	return is(err, rpctypes.ErrInvalidAuthToken) || is(err, rpctypes.ErrUserEmpty) || is(err, rpctypes.ErrAuthOldRevision) ||
		is(err, errors.New("auth: revision in header is old"))
}

// is reports whether err, straight from gRPC or explained, is that error of etcd's.
func is(err, want error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if rpctypes.ErrorDesc(err) == want.Error() {
			return true
		}
	}
	return false
}

// interrupted reports whether a context ended the call, here or in etcd.
func interrupted(err error) bool {
	code := status.Code(err)
	return code == codes.Canceled || code == codes.DeadlineExceeded || is(err, context.Canceled) || is(err, context.DeadlineExceeded)
}

// transient reports whether the same request may succeed later.
func transient(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.Internal || interrupted(err) ||
		is(err, rpctypes.ErrTooManyRequests) || is(err, rpctypes.ErrGRPCNotSupportedForLearner) || is(err, errors.New("raft proposal dropped"))
}

// refused reports whether etcd has certainly not applied a write, and never will.
func refused(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.NotFound, codes.PermissionDenied, codes.Unauthenticated:
		return true
	case codes.ResourceExhausted:
		// The write that fills the quota is applied, and then reported as failed.
		return !is(err, rpctypes.ErrNoSpace)
	}
	return staleToken(err) || is(err, rpctypes.ErrNoLeader)
}

// explain names etcd, and the repair if there is one.
func (c *connection) explain(err error) error {
	var advice string
	text := err.Error()
	// A refused handshake may show only as a broken pipe, and gRPC gives only its text.
	hungUp := !c.answered.Load() && status.Code(err) == codes.Unavailable && !otherThanHangUp.MatchString(text)
	switch {
	case hungUp && c.options.TLS == nil:
		advice = "; does it want TLS, which instance.etcd.tls.ca.file turns on?"
	case hungUp:
		advice = "; does it serve TLS, and want a certificate other than instance.etcd.tls.cert.file?"
	case is(err, rpctypes.ErrNoSpace):
		advice = "; its quota is full (NOSPACE): run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, or raise --quota-backend-bytes"
	case is(err, rpctypes.ErrAuthFailed), is(err, rpctypes.ErrUserEmpty):
		advice = "; check instance.etcd.user and instance.etcd.password"
	case is(err, rpctypes.ErrPermissionDenied):
		advice = fmt.Sprintf("; its user needs readwrite on the prefix %s", layoutOf(c.options.Instance))
	case is(err, rpctypes.ErrTooManyOps), is(err, rpctypes.ErrRequestTooLarge), strings.Contains(text, "message larger than max"):
		advice = "; its --max-txn-ops and --max-request-bytes must be no lower than their defaults"
		return fmt.Errorf("%w for %s: %w%s", catalog.ErrTooLarge, c, plain{err}, advice)
	}
	return fmt.Errorf("%s: %w%s", c, plain{err}, advice)
}

func (c *connection) String() string { return "etcd at " + strings.Join(c.options.Endpoints, ",") }

// plain shows a gRPC error without "rpc error: code = ...".
type plain struct{ error }

func (p plain) Error() string { return rpctypes.ErrorDesc(p.error) }
func (p plain) Unwrap() error { return p.error }
