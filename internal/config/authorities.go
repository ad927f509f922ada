package config

import (
	"crypto/x509"
	"fmt"
	"os"
)

// LoadAuthorities reads a PEM file of certificates. Its errors name the setting.
func LoadAuthorities(setting, path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", setting, path)
	}
	return pool, nil
}
