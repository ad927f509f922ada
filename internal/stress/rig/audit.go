package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"tabletd/internal/catalog"
	"tabletd/internal/catalog/etcd"
	"tabletd/internal/datadir"
)

const (
	// maxLeaksShown bounds the names in an audit's error.
	maxLeaksShown = 10
	fenceMagic    = "TBLDOFEN"
)

// markerFiles make a place a volume.
var markerFiles = []string{"tabletd-volume.json", "tabletd-volume.lock"}

// Records reads the catalog's keys with a prefix straight from etcd.
func (c *Cluster) Records(ctx context.Context, prefix string) (items []catalog.Item, err error) {
	err = Await(ctx, "read the catalog", func(ctx context.Context) error {
		store, err := etcd.Open(ctx, etcd.Options{Endpoints: []string{c.Etcd.Address}, Instance: c.Instance})
		if err != nil {
			return err
		}
		items, _, err = store.Read(ctx, prefix)
		return errors.Join(err, store.Close())
	})
	return items, err
}

// Runs returns the address of each run that holds a lease.
func (c *Cluster) Runs(ctx context.Context) (map[catalog.RunID]string, error) {
	items, err := c.Records(ctx, "member/")
	runs := map[catalog.RunID]string{}
	for _, item := range items {
		var member catalog.Member
		err = errors.Join(err, json.Unmarshal(item.Value, &member))
		runs[member.Run] = member.Address
	}
	return runs, err
}

func (c *Cluster) storeClient() (*minio.Client, error) {
	return minio.New(strings.TrimPrefix(c.Store.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(c.Store.AccessKey, c.Store.SecretKey, ""), Region: "us-east-1",
		Transport: &http.Transport{DisableKeepAlives: true},
	})
}

// Objects lists the shared volume, without the servers' code for that.
func (c *Cluster) Objects(ctx context.Context) (names []string, err error) {
	if c.Store == nil {
		err = fs.WalkDir(os.DirFS(c.sharedDir()), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				names = append(names, name)
			}
			return err
		})
		return names, err
	}
	client, err := c.storeClient()
	if err != nil {
		return nil, err
	}
	for object := range client.ListObjectsIter(ctx, c.Store.Bucket, minio.ListObjectsOptions{Prefix: c.Instance + "/", Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		names = append(names, strings.TrimPrefix(object.Key, c.Instance+"/"))
	}
	return names, nil
}

// AwaitNoLeak waits until the shared volume holds the files that tablets list, the
// logs of live runs, the fences of ended ones and nothing else, and the catalog has
// no garbage. Private volumes also have what their standbys need. The tables must be
// flushed, and left alone.
func (c *Cluster) AwaitNoLeak(ctx context.Context) error {
	return Await(ctx, "find no leak", func(ctx context.Context) error {
		if c.Private {
			return c.auditPrivate(ctx)
		}
		items, readErr := c.Records(ctx, "")
		objects, listErr := c.Objects(ctx)
		if err := errors.Join(readErr, listErr); err != nil {
			return err
		}
		return audit(items, objects, func(name string) bool { return c.isFence(ctx, name) })
	})
}

func audit(items []catalog.Item, objects []string, isFence func(string) bool) error {
	var faults []string
	live, listed := map[catalog.RunID]bool{}, map[string]bool{}
	for _, item := range items {
		if run, ok := strings.CutPrefix(item.Key, "member/"); ok {
			live[catalog.RunID(run)] = true
		}
	}
	for _, item := range items {
		switch kind, name, _ := strings.Cut(item.Key, "/"); {
		case kind == "op", kind == "candidate", kind == "run" && !live[catalog.RunID(name)]:
			faults = append(faults, "record "+item.Key+" is left over")
		case kind == "tablet":
			var tablet catalog.Tablet
			if err := json.Unmarshal(item.Value, &tablet); err != nil {
				return fmt.Errorf("record %s: %w", item.Key, err)
			}
			for _, ref := range tablet.Files {
				listed[ref.Name] = true
			}
		}
	}
	for _, name := range objects {
		run := datadir.LogOf(name)
		if !listed[name] && !live[run] && !slices.Contains(markerFiles, name) && (run == "" || !isFence(name)) {
			faults = append(faults, name+" is left over")
		}
		delete(listed, name)
	}
	for name := range listed {
		faults = append(faults, name+" is listed, and missing")
	}
	return sumUp(faults)
}

func sumUp(faults []string) error {
	if slices.Sort(faults); len(faults) > 0 {
		return fmt.Errorf("%d faults, among them: %s", len(faults), strings.Join(faults[:min(len(faults), maxLeaksShown)], "; "))
	}
	return nil
}

// isFence knows one in a directory by its name, and one in the store by its first
// bytes, as docs/formats/log.md gives them. What it cannot read is none.
func (c *Cluster) isFence(ctx context.Context, name string) bool {
	if c.Store == nil {
		return path.Base(name) == "fence"
	}
	client, err := c.storeClient()
	if err != nil {
		return false
	}
	object, err := client.GetObject(ctx, c.Store.Bucket, c.Instance+"/"+name, minio.GetObjectOptions{})
	if err != nil {
		return false
	}
	defer func() { _ = object.Close() }() // only read
	magic := make([]byte, len(fenceMagic))
	_, _ = io.ReadFull(object, magic)
	return string(magic) == fenceMagic
}

// FindCrash fails if a server has logged a panic, which to a client looks like any error of a fault.
func (c *Cluster) FindCrash() error {
	for _, s := range c.Servers {
		log, err := os.ReadFile(s.LogFile())
		if err != nil {
			return err
		}
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, " stack=") {
				return fmt.Errorf("%s has logged a panic: %.2000s", s.Name, line)
			}
		}
	}
	return nil
}
