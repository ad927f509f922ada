package volumetest

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tabletd/internal/config"
)

// Bucket is the one bucket of a Store.
const Bucket = "bucket"

// Store speaks enough of S3 for a volume whose objects are each one PUT.
type Store struct {
	// Settings reach it.
	Settings config.S3

	mu        sync.Mutex
	objects   map[string]stored
	intercept func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc)
}

type stored struct {
	contents []byte
	header   http.Header
}

// NewStore listens on loopback until the test ends.
func NewStore(t testing.TB) *Store {
	s := &Store{objects: map[string]stored{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.Settings = config.S3{Endpoint: server.URL, Region: "us-east-1", AccessKey: "the-access-key", SecretKey: "the-secret-key"}
	return s
}

// Properties are the Settings as a site file has them.
func (s *Store) Properties() map[string]string {
	return map[string]string{
		"instance.s3.endpoint": s.Settings.Endpoint, "instance.s3.access.key": s.Settings.AccessKey, "instance.s3.secret.key": s.Settings.SecretKey,
	}
}

// Intercept hands every request to f, until it is called with nil.
func (s *Store) Intercept(f func(w http.ResponseWriter, r *http.Request, next http.HandlerFunc)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = f
}

func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	intercept := s.intercept
	s.mu.Unlock()
	if intercept == nil {
		s.serve(w, r)
	} else {
		intercept(w, r, s.serve)
	}
}

// Refuse replies with one of S3's errors.
func Refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

func (s *Store) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	bucket, key, _ := strings.Cut(r.URL.Path[1:], "/")
	if bucket != Bucket {
		Refuse(w, http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist")
		return
	}
	if key == "" {
		_ = xml.NewEncoder(w).Encode(s.list(r.URL.Query().Get("prefix")))
		return
	}
	s.mu.Lock()
	o, found := s.objects[key]
	taken := found && r.Header.Get("If-None-Match") == "*"
	if r.Method == http.MethodDelete {
		delete(s.objects, key)
	} else if r.Method == http.MethodPut && !taken {
		s.objects[key] = stored{body, r.Header}
	}
	s.mu.Unlock()
	switch {
	case taken:
		Refuse(w, http.StatusPreconditionFailed, "PreconditionFailed", "")
	case r.Method == http.MethodDelete:
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodPut:
	case !found:
		Refuse(w, http.StatusNotFound, "NoSuchKey", "")
	case len(o.contents) == 0 && r.Header.Get("Range") != "":
		Refuse(w, http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "")
	default:
		for name, values := range o.header {
			if strings.HasPrefix(name, "X-Amz-Meta-") {
				w.Header()[name] = values
			}
		}
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(o.contents))
	}
}

type listedObject struct {
	Key  string
	Size int
}

type listBucketResult struct{ Contents []listedObject }

func (s *Store) list(prefix string) (result listBucketResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if strings.HasPrefix(key, prefix) {
			result.Contents = append(result.Contents, listedObject{key, len(s.objects[key].contents)})
		}
	}
	return result
}
