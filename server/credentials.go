package server

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"path/filepath"

	"tabletd/internal/catalog"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/security"
)

// addRoot gives a new instance its root user. A generated password is durable
// before the instance is, so that no crash leaves one that nobody can log in to.
func (o *Options) addRoot(m *catalog.Meta) error {
	password := o.RootPassword
	if password == "" {
		password = rand.Text()
		path, err := filepath.Abs(filepath.Join(o.DataDir, datadir.RootPasswordFile))
		if err == nil {
			err = datadir.WriteFile(o.FS, path, []byte(password+"\n"))
		}
		if err != nil {
			return fmt.Errorf("store root's password: %w", err)
		}
		o.Logger.Info("generated a password for root", "file", path)
	}
	return security.AddRoot(m, password)
}

// loadTLS returns nil if TLS is off.
func loadTLS(limits config.Server) (*tls.Config, error) {
	if limits.TLSCertFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(limits.TLSCertFile, limits.TLSKeyFile)
	if err != nil {
		return nil, fmt.Errorf("rpc.tls.cert.file and rpc.tls.key.file: %w", err)
	}
	c := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if limits.TLSClientCAFile == "" {
		return c, nil
	}
	c.ClientAuth = tls.RequireAndVerifyClientCert
	c.ClientCAs, err = config.LoadAuthorities("rpc.tls.client.ca.file", limits.TLSClientCAFile)
	return c, err
}

// peerTLS returns how to dial a cluster's other servers, or nil if TLS is off. The
// server shows them its own certificate.
func peerTLS(limits config.Server, serving *tls.Config) (_ *tls.Config, err error) {
	if serving == nil {
		return nil, nil
	}
	c := &tls.Config{Certificates: serving.Certificates, RootCAs: serving.ClientCAs, MinVersion: serving.MinVersion}
	if limits.TLSServerCAFile != "" {
		c.RootCAs, err = config.LoadAuthorities("rpc.tls.server.ca.file", limits.TLSServerCAFile)
	}
	return c, err
}
