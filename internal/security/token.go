package security

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"tabletd/internal/catalog"
)

// A token is "tabletd-token:<version>:<instance id>:<user id>:<user name>"
// followed by an HMAC-SHA256 of that and the password's hash. The name is there
// to find the user without a search.
const (
	tokenPrefix  = "tabletd-token:"
	tokenVersion = "1"
)

// Principal is a user whose credential was good at some moment.
type Principal struct {
	id   catalog.UserID
	name string
	// passwordHash is empty for the shared secret, which no password affects.
	passwordHash string
}

// Name returns the user's name.
func (p Principal) Name() string { return p.name }

// BySecret reports whether the caller used the shared secret, as the current dialect does.
func (p Principal) BySecret() bool { return p.passwordHash == "" }

// User returns p's record in m, unless the credential has died since.
func (p Principal) User(m *catalog.Meta) (*catalog.User, error) {
	u := m.Users[p.name]
	if u == nil || u.ID != p.id || p.passwordHash != "" && p.passwordHash != u.PasswordHash {
		return nil, deadToken(p.name)
	}
	return u, nil
}

func deadToken(user string) error {
	return &Error{Code: BadCredentials, User: user,
		Explanation: "Username or Password is Invalid: the password has changed, or the user does not exist; log in again"}
}

func newToken(m *catalog.Meta, u *catalog.User) []byte {
	claim := fmt.Appendf(nil, "%s%s:%s:%d:%s", tokenPrefix, tokenVersion, m.Instance.ID, u.ID, u.Name)
	return append(claim, sign(m.Instance.TokenKey, claim, []byte(u.PasswordHash))...)
}

func isToken(credential []byte) bool { return bytes.HasPrefix(credential, []byte(tokenPrefix)) }

// tokenCache spares a token that was genuine the HMAC, which costs a small write
// a twentieth of its time. The zero value is ready.
type tokenCache struct {
	mu      sync.RWMutex
	byClaim map[string]genuineToken // a claim is no secret
}

type genuineToken struct {
	token []byte
	who   Principal
}

func (c *tokenCache) check(m *catalog.Meta, token []byte) (Principal, error) {
	claim := token[:max(len(token)-sha256.Size, 0)]
	c.mu.RLock()
	known := c.byClaim[string(claim)]
	c.mu.RUnlock()
	if hmac.Equal(known.token, token) {
		if _, err := known.who.User(m); err == nil {
			return known.who, nil
		}
	}
	who, err := checkToken(m, token)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.byClaim == nil || len(c.byClaim) == maxRemembered {
			c.byClaim = map[string]genuineToken{}
		}
		c.byClaim[string(claim)] = genuineToken{bytes.Clone(token), who}
	}
	return who, err
}

// checkToken takes what isToken accepts.
func checkToken(m *catalog.Meta, token []byte) (Principal, error) {
	const mostBytes = maxUserNameBytes + 256
	cut := len(token) - sha256.Size
	if cut < len(tokenPrefix) || cut > mostBytes {
		return Principal{}, &Error{Code: BadCredentials, Explanation: "The token is malformed"}
	}
	claim, signature := token[:cut], token[cut:]
	fields := strings.SplitN(string(claim[len(tokenPrefix):]), ":", 4)
	if fields[0] != tokenVersion {
		return Principal{}, &Error{Code: BadCredentials,
			Explanation: fmt.Sprintf("The token has version %.8q, and this server reads version %s; log in again", fields[0], tokenVersion)}
	}
	if len(fields) < 4 {
		return Principal{}, &Error{Code: BadCredentials, Explanation: "The token is malformed"}
	}
	instance, id, name := fields[1], fields[2], fields[3]
	if instance != m.Instance.ID {
		return Principal{}, &Error{Code: InvalidInstanceID, User: name, Explanation: "The token is from another instance"}
	}
	u := m.Users[name]
	if u == nil {
		u = &catalog.User{} // signs all the same, so that timing tells nothing
	}
	genuine := hmac.Equal(signature, sign(m.Instance.TokenKey, claim, []byte(u.PasswordHash)))
	if !genuine || u.ID == 0 || id != strconv.FormatUint(uint64(u.ID), 10) {
		return Principal{}, deadToken(name)
	}
	return Principal{id: u.ID, name: u.Name, passwordHash: u.PasswordHash}, nil
}
