package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"tabletd/bench/internal/peer"
	"tabletd/internal/cells"
)

// accumuloGoal is for the rates of ingest and scan.
const accumuloGoal = 3

func lookForAccumuloTools() error {
	for _, tool := range peer.AccumuloTools {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("accumulo needs %s: %w", strings.Join(peer.AccumuloTools, ", "), err)
		}
	}
	return nil
}

func (s *suite) buildAccumulo() (peer.AccumuloBuild, error) {
	ctx, cancel := context.WithTimeout(s.ctx, trialLimit)
	defer cancel()
	build, err := peer.BuildAccumulo(ctx, "accumulo", filepath.Join(s.dir, "accumulo"))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		reason, _, _ := strings.Cut(err.Error(), "\n")
		return build, errors.New(reason)
	}
	return build, nil
}

// startAccumulo first runs the whole trial once on another table, since Java starts slow.
func (r *run) startAccumulo() (peer.Peer, error) {
	a, err := peer.StartAccumulo(r.ctx, r.accumulo, r.dataDir, r.server.Log)
	if err != nil {
		return nil, err
	}
	r.clients = append(r.clients, a.Client())
	if err = a.WarmUp(r.ctx, cells.Set{Count: r.Cells}, r.Writers); err == nil {
		r.warmUpMiB, err = diskMiB(r.dataDir)
	}
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}
