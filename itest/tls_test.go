package itest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"tabletd/cell"
	"tabletd/internal/faultfs"
	"tabletd/server"
	"tabletd/thrift"
	"tabletd/thrift/proxy"
)

// selfSigned is a certificate for the loopback address that is its own authority.
type selfSigned struct {
	tls.Certificate
	certFile, keyFile string
}

func newSelfSigned(t *testing.T) selfSigned {
	key := result(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).of(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	dir := t.TempDir()
	write := func(kind string, der []byte) string {
		path := filepath.Join(dir, kind)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	certFile := write("CERTIFICATE", result(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)).of(t))
	keyFile := write("PRIVATE KEY", result(x509.MarshalPKCS8PrivateKey(key)).of(t))
	return selfSigned{result(tls.LoadX509KeyPair(certFile, keyFile)).of(t), certFile, keyFile}
}

func TestTLSWithAndWithoutClientCertificates(t *testing.T) {
	t.Parallel()
	own, known, stranger := newSelfSigned(t), newSelfSigned(t), newSelfSigned(t)
	trusted := x509.NewCertPool()
	trusted.AddCert(own.Leaf)
	serve := func(properties ...string) (*server.Server, error) {
		s, err := server.Start(t.Context(), server.Options{
			FS: faultfs.NewMem(), DataDir: "/data", RootPassword: rootPassword, Logger: slog.New(slog.DiscardHandler),
			Properties: pairs(append([]string{"rpc.tls.cert.file=" + own.certFile, "rpc.tls.key.file=" + own.keyFile}, properties...)...),
		})
		if err == nil {
			t.Cleanup(func() { _ = (&node{ctx: t.Context(), server: s}).stop() })
		}
		return s, err
	}
	use := func(s *server.Server, config *tls.Config, password string) error {
		c, err := thrift.Dial(t.Context(), s.Address(), thrift.Options{User: "root", Password: password, TLS: config})
		if err != nil {
			return err
		}
		defer func() { _ = c.Close() }()
		n := &node{Client: c, t: t, ctx: t.Context()}
		must(t, n.Proxy.CreateTable(n.ctx, n.Credential, "t", true, proxy.TimeType_MILLIS))
		must(t, n.Write(n.ctx, "t", []cell.Mutation{put("r", "v")}))
		n.wantCells("t", []string{"r f:q v"})
		return nil
	}
	presenting := func(c selfSigned) *tls.Config {
		return &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{c.Certificate}}
	}

	open := result(serve()).of(t)
	wantError(t, use(open, nil, rootPassword), "needs TLS")
	must(t, use(open, &tls.Config{RootCAs: trusted}, rootPassword))

	// The client hears of a refused certificate by an alert or by a reset, whichever comes first.
	strict := result(serve("rpc.tls.client.ca.file=" + known.certFile)).of(t)
	wantError(t, use(strict, &tls.Config{RootCAs: trusted}, rootPassword))
	wantError(t, use(strict, presenting(stranger), rootPassword))
	wantError(t, use(strict, presenting(known), "wrong"), "BAD_CREDENTIALS")
	must(t, use(strict, presenting(known), rootPassword))

	wantError(t, errorOf(serve("rpc.tls.key.file="+known.keyFile)), "rpc.tls.key.file")
	wantError(t, errorOf(serve("rpc.tls.client.ca.file="+known.keyFile)), "rpc.tls.client.ca.file")
}
