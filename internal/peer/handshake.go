package peer

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Magic starts a connection between servers, after TLS if that is on. No Thrift
// frame starts so, and nothing follows it until the other side has answered.
const Magic = "\xffTBLPEER"

const (
	version    = 1
	nonceBytes = 32
	// maxHandshakeBytes limits the frames of a side that has not proved the secret.
	maxHandshakeBytes = 1 << 10
	exporterLabel     = "EXPORTER-tabletd-peer"
)

var (
	errNoSecret = errors.New("this server has no secret to share with others")
	errStranger = errors.New("the two servers do not share a secret, so they are not of one instance")
	errNotPeer  = errors.New("it does not answer as a server of a cluster, or only one side uses TLS")
)

// transcript is what both proofs cover.
type transcript struct {
	challenge, nonce []byte // the acceptor's and the dialler's
	from, to         string // the dialler's run, and the one that it wants
	binding          []byte // unique to the TLS session, if there is one
}

// proof is made by the side that sends a frame of kind k, so neither side's can stand for the other's.
func (t *transcript) proof(secret []byte, k kind) []byte {
	text := append([]byte(Magic), version, byte(k))
	for _, field := range [][]byte{t.challenge, t.nonce, []byte(t.from), []byte(t.to), t.binding} {
		text = appendShort(text, field)
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write(text)
	return mac.Sum(nil)
}

func (t *transcript) hello(secret []byte) []byte {
	b := appendShort(appendShort(appendShort([]byte{version}, t.nonce), t.from), t.to)
	return append(b, t.proof(secret, kindHello)...)
}

// checkHello fills in the dialler's part of t.
func (t *transcript) checkHello(secret, b []byte) error {
	if err := checkVersion(b); err != nil {
		return err
	}
	nonce, b, _ := cutShort(b[1:])
	from, b, _ := cutShort(b)
	to, proof, ok := cutShort(b)
	if !ok || len(nonce) != nonceBytes {
		return errMalformed
	}
	if t.nonce, t.from, t.to = nonce, string(from), string(to); !hmac.Equal(proof, t.proof(secret, kindHello)) {
		return errStranger
	}
	return nil
}

func checkVersion(b []byte) error {
	if len(b) == 0 {
		return errMalformed
	}
	if b[0] != version {
		return fmt.Errorf("the servers speak versions %d and %d of the peer protocol", version, b[0])
	}
	return nil
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	_, _ = rand.Read(nonce) // it cannot fail
	return nonce
}

func (l *link) newTranscript(secret []byte) (t transcript, err error) {
	if len(secret) == 0 {
		return t, errNoSecret
	}
	if secure, ok := l.stream.(*tls.Conn); ok {
		state := secure.ConnectionState()
		t.binding, err = state.ExportKeyingMaterial(exporterLabel, nil, sha256.Size)
	}
	return t, err
}

// introduce is the dialler's side. It proves the secret first, so that someone
// who merely connects to a server learns nothing.
func (l *link) introduce(o *Options, to string) error {
	t, err := l.newTranscript(o.Secret)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(l.stream, Magic); err != nil {
		return err
	}
	greeting, err := l.expect(kindGreeting)
	if errors.Is(err, errMalformed) {
		return errNotPeer
	} else if err != nil {
		return err
	}
	if err := checkVersion(greeting); err != nil {
		return err
	}
	if len(greeting) != 1+nonceBytes {
		return errMalformed
	}
	t.challenge, t.nonce, t.from, t.to = greeting[1:], newNonce(), o.Self, to
	if err := l.write(kindHello, t.hello(o.Secret)); err != nil {
		return err
	}
	proof, err := l.expect(kindWelcome)
	if err == nil && !hmac.Equal(proof, t.proof(o.Secret, kindWelcome)) {
		return errStranger
	}
	return err
}

// admit is the acceptor's side, after the magic. It returns the dialler's run.
func (l *link) admit(o *Options) (from string, err error) {
	t, err := l.newTranscript(o.Secret)
	if err != nil {
		return "", err
	}
	t.challenge = newNonce()
	if err := l.write(kindGreeting, slices.Concat([]byte{version}, t.challenge)); err != nil {
		return "", err
	}
	hello, err := l.expect(kindHello)
	if err != nil {
		return "", err
	}
	if err := t.checkHello(o.Secret, hello); err != nil {
		return "", err
	}
	if t.to != o.Self {
		return t.from, fmt.Errorf("the server there is run %s, not run %s", o.Self, t.to)
	}
	return t.from, l.write(kindWelcome, t.proof(o.Secret, kindWelcome))
}

// expect reads a frame of the handshake.
func (l *link) expect(want kind) ([]byte, error) {
	k, body, err := l.read(nil, maxHandshakeBytes)
	switch {
	case err != nil:
		return nil, err
	case k == kindGoodbye && want != kindHello:
		return nil, fmt.Errorf("refused: %q", body) // quoted, since anyone may have said it
	case k != want:
		return nil, errMalformed
	}
	return body, nil
}
