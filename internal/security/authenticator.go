package security

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"hash/maphash"
	"runtime"
	"sync"
	"time"

	"tabletd/internal/catalog"
	"tabletd/internal/signal"
)

const (
	// failedLoginTime is how long a failed login takes, hashing included.
	failedLoginTime = 500 * time.Millisecond
	wrongSecretTime = 50 * time.Millisecond
	// patience is how long a login waits to hash if it can do without.
	patience    = 250 * time.Millisecond
	maxHashWait = time.Minute
	// maxRemembered bounds the passwords remembered, and the tokens; at the bound all are forgotten.
	maxRemembered = 1 << 16
)

var errBusy = errors.New("too many passwords are being checked: try again")

// Authenticator checks passwords, tokens and the shared secret.
//
// Hashing takes at most half the processors, and the logins of one name take
// turns, so a flood neither starves the server nor holds up other users. Nor
// does it keep out the flooded user: a password that was right once is
// remembered, as a keyed digest, and decides when no turn comes soon.
type Authenticator struct {
	key        []byte // for digests; lives only in memory
	secret     []byte // the shared secret's digest, or nil
	secretUser string

	tokens tokenCache

	seed  maphash.Seed
	turns [64]chan struct{}
	slots chan struct{}

	mu struct {
		sync.Mutex
		digests map[string][]byte // by password hash
	}
}

// NewAuthenticator returns an authenticator. An empty sharedSecret turns that
// credential off; otherwise it acts as secretUser.
func NewAuthenticator(sharedSecret, secretUser string) *Authenticator {
	a := &Authenticator{
		key:        []byte(rand.Text()),
		secretUser: secretUser,
		seed:       maphash.MakeSeed(),
		slots:      make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
	if sharedSecret != "" {
		a.secret = sign(a.key, []byte(sharedSecret))
	}
	for i := range a.turns {
		a.turns[i] = make(chan struct{}, 1)
	}
	a.mu.digests = map[string][]byte{}
	return a
}

// Authenticate checks a token or the shared secret. It hashes no password.
func (a *Authenticator) Authenticate(ctx context.Context, m *catalog.Meta, credential []byte) (Principal, error) {
	switch {
	case a.secret != nil && hmac.Equal(a.secret, sign(a.key, credential)):
		u := m.Users[a.secretUser]
		if u == nil {
			return Principal{}, &Error{Code: BadCredentials, User: a.secretUser,
				Explanation: "The user that general.server.secret.user names does not exist"}
		}
		return Principal{id: u.ID, name: u.Name}, nil
	case isToken(credential):
		return a.tokens.check(m, credential)
	case a.secret == nil:
		return Principal{}, &Error{Code: BadCredentials,
			Explanation: "The credential is not a token from login, and this server has no shared secret"}
	}
	_ = signal.Pause(ctx, wrongSecretTime, nil)
	return Principal{}, &Error{Code: PermissionDenied, Explanation: "Incorrect shared secret"}
}

// Login exchanges a password for a token.
func (a *Authenticator) Login(ctx context.Context, m *catalog.Meta, user string, password []byte) ([]byte, error) {
	right, err := a.Verify(ctx, m, user, password)
	if err != nil {
		return nil, err
	}
	if !right {
		return nil, &Error{Code: BadCredentials, User: user, Explanation: "Username or Password is Invalid"}
	}
	return newToken(m, m.Users[user]), nil
}

// Verify reports whether the user exists and has this password. A no is slow.
func (a *Authenticator) Verify(ctx context.Context, m *catalog.Meta, user string, password []byte) (bool, error) {
	earliestNo := time.Now().Add(failedLoginTime)
	right, err := a.compare(ctx, user, m.Users[user], password)
	if err == nil && !right {
		_ = signal.Pause(ctx, time.Until(earliestNo), nil)
	}
	return right, err
}

// compare takes a nil u for a user that does not exist.
func (a *Authenticator) compare(ctx context.Context, name string, u *catalog.User, password []byte) (bool, error) {
	var hash string
	if u != nil {
		hash = u.PasswordHash
	}
	digest := a.digest(hash, password)
	wait := patience
	if u != nil && a.recall(hash) == nil {
		wait = maxHashWait
	}
	release, err := a.takeSlot(ctx, name, wait)
	if err != nil {
		if known := a.recall(hash); errors.Is(err, errBusy) && (u == nil || known != nil) {
			return hmac.Equal(known, digest), nil
		}
		return false, err
	}
	defer release()
	switch {
	case u == nil:
		_, err := hashPassword(password) // costs what a real user's check does
		return false, err
	case hmac.Equal(a.recall(hash), digest):
		return true, nil
	case !passwordMatches(hash, password):
		return false, nil
	}
	a.remember(hash, digest)
	return true, nil
}

// Hash returns what to store for a user's new password.
func (a *Authenticator) Hash(ctx context.Context, user string, password []byte) (string, error) {
	release, err := a.takeSlot(ctx, user, maxHashWait)
	if err != nil {
		return "", err
	}
	defer release()
	hash, err := hashNewPassword(password)
	if err == nil {
		a.remember(hash, a.digest(hash, password))
	}
	return hash, err
}

func (a *Authenticator) takeSlot(ctx context.Context, name string, wait time.Duration) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errBusy)
	defer cancel()
	turn := a.turns[maphash.String(a.seed, name)%uint64(len(a.turns))]
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	select {
	case a.slots <- struct{}{}:
		return func() { <-a.slots; <-turn }, nil
	case <-ctx.Done():
		<-turn
		return nil, context.Cause(ctx)
	}
}

func (a *Authenticator) digest(hash string, password []byte) []byte {
	return sign(a.key, []byte(hash), password)
}

func (a *Authenticator) recall(hash string) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.mu.digests[hash]
}

func (a *Authenticator) remember(hash string, digest []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.mu.digests) == maxRemembered {
		clear(a.mu.digests)
	}
	a.mu.digests[hash] = digest
}
