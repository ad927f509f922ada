package services

import (
	"context"
	"errors"
	"net/http"
	"slices"
)

var etcdProgram = program{"etcd", "ETCD", "`apt install etcd-server`, `brew install etcd` or `micromamba install -c conda-forge etcd`"}

// Etcd is an etcd of one member, with the default limits.
type Etcd struct {
	// Address is the HOST:PORT for clients.
	Address string
	process *process
}

// StartEtcd starts etcd with its data in dir, and returns once it serves. The
// flags are added to its own; with "--cert-file" among them it serves TLS.
func StartEtcd(ctx context.Context, dir string, flags ...string) (*Etcd, error) {
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	e := &Etcd{Address: address(ports[0])}
	client, peer, health := "http://"+e.Address, "http://"+address(ports[1]), "http://"+address(ports[2])
	if slices.Contains(flags, "--cert-file") {
		client = "https://" + e.Address
	}
	e.process = &process{
		program: etcdProgram,
		dir:     dir,
		arguments: append([]string{
			"--data-dir", "etcd-data", "--listen-client-urls", client, "--advertise-client-urls", client,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
			"--listen-metrics-urls", health,
			// A lone member has nobody to wait for before it elects itself.
			"--heartbeat-interval", "20", "--election-timeout", "100",
		}, flags...),
		ready: func(ctx context.Context) error { return wantOK(ctx, health+"/health") },
	}
	if err := e.process.start(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// Stop kills etcd, as kill -9 does, and waits for it. It may be called again.
func (e *Etcd) Stop() { e.process.stop() }

// Restart kills etcd if it runs, and starts it with the same data and address.
func (e *Etcd) Restart(ctx context.Context) error { return e.process.start(ctx) }

func wantOK(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return errors.Join(err, reply.Body.Close())
}
