package etcd

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"tabletd/internal/config"
)

// selfSigned makes a certificate that serves as authority, server and client on loopback.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	save := func(kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			path := filepath.Join(t.TempDir(), "file.pem")
			if err == nil {
				err = os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
			return path
		}
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true,
	}
	return save("CERTIFICATE")(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)),
		save("PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key))
}

func TestOptionsAreChecked(t *testing.T) {
	good := []string{"127.0.0.1:2379", "[::1]:2379", "etcd-0.example:2379"}
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{Instance: "a"}, "no etcd endpoint"},
		{Options{Endpoints: good}, "instance name"},
		{Options{Endpoints: good, Instance: "a/b"}, "instance name"},
		{Options{Endpoints: good, Instance: ".."}, "instance name"},
		{Options{Endpoints: good, Instance: strings.Repeat("a", 65)}, "instance name"},
		{Options{Endpoints: good, Instance: "a", Lease: -1}, "negative"},
		{Options{Endpoints: []string{good[0], "http://127.0.0.1:2379"}, Instance: "a"}, "number 2 is not HOST:PORT"},
		{Options{Endpoints: []string{"127.0.0.1"}, Instance: "a"}, "HOST:PORT"},
		{Options{Endpoints: []string{":2379"}, Instance: "a"}, "HOST:PORT"},
		{Options{Endpoints: []string{"127.0.0.1:65536"}, Instance: "a"}, "HOST:PORT"},
	} {
		if err := c.options.complete(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q, %q: got %v, want %q", c.options.Endpoints, c.options.Instance, err, c.want)
		}
	}
	o := Options{Endpoints: good, Instance: "Prod_1.a-b", Lease: 2100 * time.Millisecond}
	if err := o.complete(); err != nil || o.Lease != 3*time.Second {
		t.Errorf("got a lease of %v, and %v", o.Lease, err)
	}
}

func TestOptionsFromProperties(t *testing.T) {
	o, err := OptionsFrom(config.Server{Lease: time.Minute, Etcd: config.Etcd{User: "u", Password: "p"}})
	if err != nil || o.Lease != time.Minute || o.User != "u" || o.Password != "p" || o.TLS != nil || !o.NoCompaction {
		t.Errorf("got %+v, %v", o, err)
	}
	cert, key := selfSigned(t)
	for want, files := range map[string]config.Etcd{
		"instance.etcd.tls.ca.file: open": {CAFile: cert + ".absent"},
		"holds no PEM certificate":        {CAFile: key},
		"instance.etcd.tls.key.file":      {CertFile: cert, KeyFile: cert},
	} {
		if _, err := OptionsFrom(config.Server{Etcd: files}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
