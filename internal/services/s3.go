package services

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

var weedProgram = program{"weed", "WEED", "`brew install seaweedfs` or `micromamba install -c conda-forge seaweedfs`"}

// S3 is a SeaweedFS with one empty bucket.
type S3 struct {
	// Endpoint is a URL, http://HOST:PORT.
	Endpoint                     string
	AccessKey, SecretKey, Bucket string

	process *process
	ports   []string
}

// StartS3 starts SeaweedFS with its data in dir, and returns once it stores objects.
// That is 16 s of waiting, so tests should share one.
func StartS3(ctx context.Context, dir string) (*S3, error) {
	ports, err := freePorts(8)
	if err != nil {
		return nil, err
	}
	s := &S3{Endpoint: "http://" + address(ports[0]), AccessKey: "tabletd", SecretKey: rand.Text(), Bucket: "tabletd", ports: ports}
	identities := fmt.Appendf(nil, `{"identities": [{"name": "tabletd", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, s.AccessKey, s.SecretKey)
	if err := os.MkdirAll(filepath.Join(dir, "weed-data"), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), identities, 0o600); err != nil {
		return nil, err
	}
	arguments := []string{
		"server", "-dir=weed-data", "-ip=" + loopback, "-ip.bind=" + loopback, "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.preStopSeconds=0",
		"-filer", "-s3", "-s3.port.iceberg=0", "-s3.iam=false", "-s3.config=s3.json",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		arguments = append(arguments, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	s.process = &process{program: weedProgram, dir: dir, arguments: arguments, ready: s.storesObjects}
	if err := s.process.start(ctx); err != nil {
		s.removeSockets()
		return nil, err
	}
	return s, nil
}

// storesObjects makes the bucket and tries it: SeaweedFS listens before it can store.
func (s *S3) storesObjects(ctx context.Context) error {
	client, err := minio.New(address(s.ports[0]), &minio.Options{
		Creds:      credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""),
		Region:     "us-east-1",
		Transport:  &http.Transport{DisableKeepAlives: true},
		MaxRetries: 1,
	})
	if err != nil {
		return err
	}
	exists, err := client.BucketExists(ctx, s.Bucket)
	if err == nil && !exists {
		err = client.MakeBucket(ctx, s.Bucket, minio.MakeBucketOptions{})
	}
	if err != nil {
		return err
	}
	const probe = "probe"
	// SeaweedFS 4.18 takes one object, and then holds all others until it is 15 s old.
	for range 2 {
		if _, err := client.PutObject(ctx, s.Bucket, probe, strings.NewReader(probe), int64(len(probe)), minio.PutObjectOptions{}); err != nil {
			return err
		}
	}
	return client.RemoveObject(ctx, s.Bucket, probe, minio.RemoveObjectOptions{})
}

// Stop kills SeaweedFS and waits for it. It may be called again.
func (s *S3) Stop() {
	s.process.stop()
	s.removeSockets()
}

// removeSockets removes the Unix sockets that SeaweedFS names after its ports, always in /tmp.
func (s *S3) removeSockets() {
	for _, port := range s.ports {
		sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")
		for _, socket := range sockets {
			_ = os.Remove(socket)
		}
	}
}
