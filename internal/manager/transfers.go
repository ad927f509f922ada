package manager

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/guard"
	"tabletd/internal/security"
	"tabletd/internal/tracing"
	"tabletd/internal/transfer"
	"tabletd/internal/tserver"
)

// maxTransfers bounds the imports and exports that run on one server.
const maxTransfers = 64

// The operations, as metrics and TabletAdmin name them.
const (
	importDirectory = "importDirectory"
	importTable     = "importTable"
	exportTable     = "exportTable"
)

// Transfers is the part of a [Host] that takes tables' files in and gives them out.
type Transfers interface {
	NewIntake(table catalog.TableID, properties map[string]string) *tserver.Intake
	Import(ctx context.Context, in *tserver.Intake, files []tserver.Imported, allowed func(*catalog.Meta) error) error
	OpenOutlet(ctx context.Context, table catalog.TableID) (*tserver.Outlet, error)
}

// Transferred describes an import or an export that has succeeded.
type Transferred struct {
	Operation string
	// Files are RFiles. Cells and Bytes are those written or, in a dry run, those in the files.
	Files, Tablets int
	Cells, Bytes   int64
	Warnings       []string
}

// Transfer describes an import or an export under way.
type Transfer struct {
	Operation, Table, Directory, User, Stage string
	Started                                  time.Time
	// Expected is an estimate of the cells, or 0.
	Cells, Expected int64
}

// transferring is a transfer as its own call sees it.
type transferring struct {
	transfer.Job
	about Transfer
	stage atomic.Value
}

// transfers is a server's running ones, and its counts. Its lock is a leaf.
type transfers struct {
	workers      transfer.Workers
	ended, cells *prometheus.CounterVec

	mu      sync.Mutex
	running []*transferring
}

func newTransfers() *transfers {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "tabletd", Name: name, Help: help}, labels)
	}
	t := &transfers{
		workers: transfer.NewWorkers(),
		ended:   counter("transfers_total", "Imports and exports that have ended.", "operation", "outcome"),
		cells:   counter("transferred_cells_total", "Cells in imports and exports that have succeeded.", "operation"),
	}
	for _, operation := range []string{importDirectory, importTable, exportTable} {
		t.ended.WithLabelValues(operation, "done")
		t.ended.WithLabelValues(operation, "failed")
		t.cells.WithLabelValues(operation)
	}
	return t
}

// Collectors returns the manager's metrics.
func (m *Manager) Collectors() []prometheus.Collector {
	running := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Namespace: "tabletd", Name: "transfers_running", Help: "Imports and exports under way."},
		func() float64 { return float64(len(m.transfers.list())) })
	return []prometheus.Collector{m.transfers.ended, m.transfers.cells, running}
}

func (t *transfers) list() []*transferring {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.running)
}

func (t *transfers) begin(job *transferring) (end func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.running) == maxTransfers {
		return nil, errorf(Other, "%d imports and exports are under way on this server, which is the limit", maxTransfers)
	}
	t.running = append(t.running, job)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.running = slices.DeleteFunc(t.running, func(other *transferring) bool { return other == job })
	}, nil
}

// RunningTransfers returns this server's, oldest first: all for an operator, and otherwise the caller's own.
func (m *Manager) RunningTransfers(who security.Principal) (visible []Transfer, _ error) {
	p, err := atSystem(m.catalog.Meta(), who, security.Anyone)
	if err != nil {
		return nil, err
	}
	for _, job := range m.transfers.list() {
		if t := job.about; t.User == who.Name() || p.require(security.ToOperate) == nil {
			t.Stage, t.Cells, t.Expected = job.stage.Load().(string), job.Cells.Load(), job.Expected.Load()
			visible = append(visible, t)
		}
	}
	return visible, nil
}

func (m *Manager) newJob() transfer.Job {
	return transfer.Job{Workers: m.transfers.workers, StallTimeout: m.host.Limits().StallTimeout}
}

// transfer opens the directory for work, and lists, logs and counts it. The caller has the permission.
func (m *Manager) transfer(ctx context.Context, about Transfer, dryRun bool, work func(*transferring, *transfer.Dir) (*Transferred, error)) (*Transferred, error) {
	about.Started = time.Now()
	job := &transferring{Job: m.newJob(), about: about}
	job.stage.Store("checking")
	end, err := m.transfers.begin(job)
	if err != nil {
		return nil, err
	}
	defer end()
	tracing.Annotate(ctx, tracing.Table.String(about.Table))
	var result *Transferred
	dir, err := job.OpenDir(ctx, m.host.Limits().ImportDirs, about.Directory, about.Operation == exportTable)
	if err == nil {
		defer dir.Close()
		result, err = work(job, dir)
	}
	if err == nil {
		result.Operation, result.Warnings = about.Operation, job.Warnings()
	}
	if !dryRun {
		m.noteTransfer(ctx, about, result, err)
	}
	if transfer.Refused(err) || errors.Is(err, catalog.ErrTooLarge) {
		err = invalid(err)
	}
	return result, err
}

// flushFor flushes under the transfer's own permission, and returns once this server's catalog shows that.
func (m *Manager) flushFor(ctx context.Context, job *transferring, p place, need security.Need, rows cell.Extent, wait time.Duration) error {
	job.stage.Store("flushing")
	err := m.editTable(ctx, p, need, func(now place) error {
		now.meta.EditTable(now.table.ID).FlushID++
		return nil
	})
	if errors.Is(err, catalog.ErrUnsettled) {
		return errorf(Other, "the table could not be flushed, so nothing else was begun: %v", err)
	} else if err != nil {
		return err
	}
	if err := m.host.Flush(ctx, p.table.ID, rows, wait); err != nil {
		return m.explain(p, err)
	}
	return m.catalog.Refresh(ctx)
}

func (m *Manager) noteTransfer(ctx context.Context, about Transfer, result *Transferred, err error) {
	const maxLogged = 1000
	log := m.log.With("operation", about.Operation, "table", about.Table, "directory", about.Directory[:min(len(about.Directory), maxLogged)], "user", about.User)
	if err != nil {
		m.transfers.ended.WithLabelValues(about.Operation, "failed").Inc()
		log.WarnContext(ctx, "a transfer failed", "error", guard.Redact(err))
		return
	}
	m.transfers.ended.WithLabelValues(about.Operation, "done").Inc()
	m.transfers.cells.WithLabelValues(about.Operation).Add(float64(result.Cells))
	tracing.Annotate(ctx, tracing.Tablets.Int(result.Tablets), tracing.Entries.Int64(result.Cells), tracing.Bytes.Int64(result.Bytes))
	log.InfoContext(ctx, "a transfer is done", "files", result.Files, "cells", result.Cells, "took", time.Since(about.Started).Round(time.Millisecond))
	// The proxy's calls have no other way to tell.
	for _, warning := range result.Warnings {
		log.WarnContext(ctx, "a transfer has a warning", "warning", warning)
	}
}
