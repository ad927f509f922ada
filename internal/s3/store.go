// Package s3 keeps a volume's objects in an S3-compatible store.
//
// Invariants:
//   - No object is ever replaced: each is created with If-None-Match. Commit
//     matches fs.ErrExist only if another writer's object has the name, and
//     succeeds if any try of its own landed. After any other error the object may
//     be there, or may yet appear.
//   - Only the store's own word that a key is absent matches fs.ErrNotExist.
//   - Every request has a deadline, which covers its body.
//   - Credentials come from the settings or from three variables of the
//     environment, and go in no error.
//
// The package holds no locks.
package s3

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"tabletd/internal/config"
	"tabletd/volume"
)

const (
	maxIdleConnections = 64
	usualPageKeys      = 1000
)

// Store is a client of one endpoint. It is safe for concurrent use.
type Store struct {
	client    *minio.Core
	transport *http.Transport
	endpoint  string
	secrets   []string
	patience  patience
	// partBytes is the size of an upload's parts, and pageKeys that of a listing's pages.
	partBytes, pageKeys int
}

// Open checks the settings, and sends nothing.
func Open(c config.S3) (*Store, error) {
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("an s3:// volume needs instance.s3.endpoint, the URL of its store")
	}
	access, secret, token := c.AccessKey, c.SecretKey, ""
	if access == "" {
		access, secret, token = os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")
	}
	if access == "" || secret == "" {
		return nil, errors.New("an s3:// volume needs keys: set instance.s3.access.key and instance.s3.secret.key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	s := &Store{
		endpoint: endpoint.Scheme + "://" + endpoint.Host, secrets: []string{token, secret, access},
		patience: usualPatience, partBytes: usualPartBytes, pageKeys: usualPageKeys,
	}
	secure := endpoint.Scheme == "https"
	if s.transport, err = newTransport(secure, c.CAFile); err != nil {
		return nil, fmt.Errorf("instance.s3.ca.file: %w", err)
	}
	s.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds: credentials.NewStaticV4(access, secret, token), Secure: secure, Region: c.Region, Transport: s.transport,
		MaxRetries: 1, // one try: the library's retries have no deadline of their own, and hide that a try may have landed
	})
	if err != nil {
		return nil, fmt.Errorf("instance.s3.endpoint: %w", err)
	}
	return s, nil
}

func newTransport(secure bool, caFile string) (*http.Transport, error) {
	t, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	t.MaxIdleConnsPerHost, t.ResponseHeaderTimeout = maxIdleConnections, 0
	if caFile == "" {
		return t, nil
	}
	if !secure {
		return nil, errors.New("it is set, and instance.s3.endpoint does not begin with https://")
	}
	authorities, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	t.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !t.TLSClientConfig.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return t, nil
}

// Close drops the idle connections.
func (s *Store) Close() { s.transport.CloseIdleConnections() }

// Volume returns the volume at s3://BUCKET/PREFIX. It sends nothing.
func (s *Store) Volume(uri string) (volume.Volume, error) {
	bucket, prefix, err := volume.S3Location(uri)
	if err != nil {
		return nil, err
	}
	if err := s3utils.CheckValidBucketName(bucket); err != nil {
		return nil, fmt.Errorf("volume %s: %w", uri, err)
	}
	if prefix != "" {
		prefix += "/"
	}
	return &bucketVolume{store: s, bucket: bucket, prefix: prefix}, nil
}
