package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	firstPause, maxPause = 5 * time.Millisecond, 200 * time.Millisecond
	maxRedialPause       = 400 * time.Millisecond
	dialTimeout          = 5 * time.Second
	// gRPC pings no more often than this.
	pingAfter, pingTimeout = 10 * time.Second, 5 * time.Second
	// A watch that is catching up gets up to 1,000 revisions in one message.
	maxReplyBytes = 1<<31 - 1
)

// connection sends every call to one member of etcd, and moves to the next when
// that one fails or goes silent. Taking them in turn for each call would keep
// sending some to a silent member for longer than a lease lasts.
type connection struct {
	options *Options
	life    context.Context
	members []*clientv3.Client
	turn    atomic.Pointer[turn]
	// answered says that some call has worked.
	answered atomic.Bool

	token     atomic.Pointer[string] // nil until logged in
	loggingIn lock
}

// turn is the time during which one member is used. Its end interrupts the calls to it.
type turn struct {
	member int
	ctx    context.Context
	end    context.CancelFunc
}

// request is one try at a call.
type request func(ctx context.Context, member *grpc.ClientConn) error

// connect does no I/O. Calls fail once life has ended.
func connect(life context.Context, o *Options) (*connection, error) {
	c := &connection{options: o, life: life, loggingIn: newLock()}
	for _, endpoint := range o.Endpoints {
		member, err := clientv3.New(clientv3.Config{
			Endpoints: []string{endpoint},
			TLS:       o.TLS,
			Logger:    zap.NewNop(),
			// This counts tries. A second one would resend a write that etcd had timed out.
			MaxUnaryRetries:      1,
			DialKeepAliveTime:    pingAfter,
			DialKeepAliveTimeout: pingTimeout,
			DialOptions: append([]grpc.DialOption{
				grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
				grpc.WithConnectParams(grpc.ConnectParams{
					Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: maxRedialPause},
					MinConnectTimeout: dialTimeout,
				}),
			}, o.dial...),
		})
		if err != nil {
			return nil, errors.Join(c.explain(err), c.close())
		}
		c.members = append(c.members, member)
	}
	c.turn.Store(c.newTurn(rand.N(len(c.members))))
	return c, nil
}

func (c *connection) close() (err error) {
	for _, member := range c.members {
		err = errors.Join(err, member.Close())
	}
	return err
}

func (c *connection) newTurn(member int) *turn {
	ctx, end := context.WithCancel(c.life)
	return &turn{member % len(c.members), ctx, end}
}

func (c *connection) moveOn(from *turn) {
	if len(c.members) == 1 {
		return
	}
	if next := c.newTurn(from.member + 1); c.turn.CompareAndSwap(from, next) {
		from.end()
	} else {
		next.end()
	}
}

// call repeats a request until it has a lasting answer or ctx ends.
func (c *connection) call(ctx context.Context, do request) error {
	return c.callUntil(ctx, new(false), do)
}

// callUntil is call for a request that sets stop when it must not be repeated.
func (c *connection) callUntil(ctx context.Context, stop *bool, do request) error {
	cause := errors.New("no answer")
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		switch {
		case c.life.Err() != nil:
			return errClosed
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", c.explain(cause), ctx.Err())
		}
		err := c.try(ctx, do)
		switch {
		case err == nil:
			c.answered.Store(true)
			return nil
		case interrupted(err):
		case transient(err), staleToken(err) && (c.options.User != "" || !is(err, rpctypes.ErrUserEmpty)):
			cause = err
		default:
			return c.explain(err)
		}
		if *stop && !over(ctx) {
			return c.explain(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		case <-c.life.Done():
		}
		if over(ctx) {
			<-ctx.Done()
		}
	}
}

// over reports whether ctx has ended, or is about to: gRPC can notice a deadline first.
func over(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func (c *connection) try(ctx context.Context, do request) error {
	turn, began := c.turn.Load(), time.Now()
	member := c.members[turn.member].ActiveConnection()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	defer context.AfterFunc(turn.ctx, cancel)()

	token, err := c.logIn(ctx, member)
	if err == nil {
		if *token != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
		}
		err = do(ctx, member)
	}
	silent := interrupted(err) && time.Since(began) > c.options.renewEvery()/2 && over(ctx) && !errors.Is(ctx.Err(), context.Canceled)
	switch {
	case staleToken(err):
		c.token.CompareAndSwap(token, nil)
	case silent, status.Code(err) == codes.Unavailable, is(err, rpctypes.ErrGRPCNotSupportedForLearner):
		c.moveOn(turn)
	}
	return err
}

// logIn returns the token to send, which may be empty. The client library would
// log in again with the old token attached, which etcd 3.4 refuses.
func (c *connection) logIn(ctx context.Context, member *grpc.ClientConn) (*string, error) {
	if c.options.User == "" {
		return new(""), nil
	}
	if token := c.token.Load(); token != nil {
		return token, nil
	}
	if err := c.loggingIn.acquire(ctx); err != nil {
		return nil, err
	}
	defer c.loggingIn.release()
	if token := c.token.Load(); token != nil {
		return token, nil
	}
	reply, err := pb.NewAuthClient(member).Authenticate(ctx, &pb.AuthenticateRequest{Name: c.options.User, Password: c.options.Password})
	if err != nil && !is(err, rpctypes.ErrAuthNotEnabled) {
		return nil, err
	}
	token := new(reply.GetToken())
	c.token.Store(token)
	return token, nil
}

// read and txn are for requests that may be sent any number of times.
func (c *connection) read(ctx context.Context, r *pb.RangeRequest) (reply *pb.RangeResponse, err error) {
	err = c.call(ctx, func(ctx context.Context, member *grpc.ClientConn) (err error) {
		reply, err = pb.NewKVClient(member).Range(ctx, r)
		return err
	})
	return reply, err
}

func (c *connection) txn(ctx context.Context, r *pb.TxnRequest) (reply *pb.TxnResponse, err error) {
	err = c.call(ctx, func(ctx context.Context, member *grpc.ClientConn) (err error) {
		reply, err = pb.NewKVClient(member).Txn(ctx, r)
		return err
	})
	return reply, err
}

// lock admits as many holders as it has room for. A waiter leaves when its context ends.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) release() { <-l }
