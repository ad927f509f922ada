// Package manager carries out what clients ask of an instance: it resolves
// names, checks permissions and arguments, edits the catalog, and reaches
// tablets through a [Host].
//
// Invariants:
//   - K1: a create, delete, clone, rename or set of property changes is one
//     catalog change, and its permission is checked inside that change.
//   - Every use of a [Scan] or a writer is checked against the current catalog.
//   - No malformed or refused mutation reaches the host.
//   - C2: no lock is held while a call waits for a repair or runs users' code.
//   - M3: a key that an iterator choked on goes only to a caller who may read it.
//
// Its one lock, on the list of running imports and exports, is a leaf.
package manager

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"tabletd/cell"
	"tabletd/internal/catalog"
	"tabletd/internal/cluster"
	"tabletd/internal/config"
	"tabletd/internal/security"
	"tabletd/internal/tserver"
	"tabletd/iterator"
	"tabletd/minc"
)

// Host serves tablets. A wait of 0 makes one attempt and takes the refusal; a
// longer one waits that long for a repair.
type Host interface {
	Backups
	Transfers

	Limits() config.Server
	// SystemProperties merges the defaults, the site and m's system properties
	// into a new map. SiteProperties is the first two, read-only.
	SystemProperties(m *catalog.Meta) map[string]string
	SiteProperties() map[string]string
	Settings(table catalog.TableID) (*tserver.Settings, error)
	// Check dry-runs a table's merged properties.
	Check(ctx context.Context, properties map[string]string) *minc.Error
	// Trial lets a dry run of iterators use the modules that those properties name.
	Trial(ctx context.Context, properties map[string]string) (context.Context, error)
	CanLoad(ctx context.Context, properties map[string]string, class, asType string) bool
	// Sync returns once hosting has caught up with the catalog. Its error is a
	// tablet's failure to load.
	Sync(ctx context.Context, table catalog.TableID) error

	Write(ctx context.Context, table catalog.TableID, mutations []cell.Mutation, d cell.Durability) error
	WriteIf(ctx context.Context, table catalog.TableID, mutations []tserver.Conditional, authorizations [][]byte, d cell.Durability) ([]tserver.Outcome, error)
	Scan(spec tserver.ScanSpec) tserver.Scanner
	MaxRow(ctx context.Context, table catalog.TableID, rows cell.Range, authorizations [][]byte) (row []byte, found bool, err error)

	// StartFlush and Flush come after the table's flush id was raised.
	StartFlush(table catalog.TableID, rows cell.Extent)
	Flush(ctx context.Context, table catalog.TableID, rows cell.Extent, wait time.Duration) error
	Split(ctx context.Context, table catalog.TableID, rows [][]byte, wait time.Duration) error
	Merge(ctx context.Context, table catalog.TableID, rows cell.Extent, wait time.Duration) error
	DeleteRows(ctx context.Context, table catalog.TableID, rows cell.Extent, wait time.Duration) error
	Unload(ctx context.Context, table catalog.TableID, row []byte, wait time.Duration) error
	Load(ctx context.Context, table catalog.TableID, rows cell.Extent) error
	// Offline closes all tablets and marks the table offline, unless wanted is
	// set and false by then.
	Offline(ctx context.Context, table catalog.TableID, wait time.Duration, wanted func(*catalog.Table) bool) error
	AwaitCompaction(ctx context.Context, table catalog.TableID, id uint64, rows cell.Extent, wait time.Duration) error

	// These describe this server and its own tablets.
	Tablets(table catalog.TableID) []tserver.TabletStatus
	Status(ctx context.Context) tserver.Status
	Compactions() []tserver.Compaction
}

// Cluster places tablets on servers, which it knows by their Thrift addresses.
// A wait is as in [Host].
type Cluster interface {
	Move(ctx context.Context, table catalog.TableID, row []byte, address string, wait time.Duration) error
	// Drain marks a server as draining, moves its tablets, and returns the refusal if one stays.
	Drain(ctx context.Context, address string, wait time.Duration) error
	Undrain(ctx context.Context, address string) error
	// Waiting says why no server has a tablet.
	Waiting(*catalog.Tablet) error
	// Stays says why no server but its owner could take a tablet, or returns nil.
	Stays(tserver.TabletStatus) error
	// PrivateTo returns the server that alone can reach a tablet's log or files, if any.
	PrivateTo(tserver.TabletStatus) (address string)

	// Lost reports whether a tablet waits for the private volume of a server that is down.
	Lost(*catalog.Tablet) bool
	// Promotions finds the standbys that could take those over and, with carryOut, has them do so.
	Promotions(ctx context.Context, lost []*catalog.Tablet, address string, carryOut bool) ([]cluster.Promotion, error)
	WantedStandbys(*catalog.Meta, *catalog.Tablet) int
	// LocalCopies describes this server's part in the copies of a table or, with "", of all.
	LocalCopies(catalog.TableID) cluster.Copies
	CopiesOf(ctx context.Context, server *catalog.Member, table catalog.TableID) (cluster.Copies, error)

	// These ask another server what [Host] asks this one.
	TabletsOf(ctx context.Context, server *catalog.Member, table catalog.TableID) ([]tserver.TabletStatus, error)
	StatusOf(ctx context.Context, server *catalog.Member) (tserver.Status, error)
	CompactionsOf(ctx context.Context, server *catalog.Member) ([]tserver.Compaction, error)
}

// Options configures a [Manager].
type Options struct {
	Catalog *catalog.Catalog
	Host    Host
	// Cluster is nil for an embedded server.
	Cluster  Cluster
	Registry *iterator.Registry
	// Address is this server's Thrift address, and HTTPAddress that of its status page.
	Address, HTTPAddress string
	Version              string
	// SharedSecret is empty if there is none.
	SharedSecret string
	Logger       *slog.Logger
}

// Manager is safe for concurrent use.
type Manager struct {
	catalog          *catalog.Catalog
	host             Host
	cluster          Cluster
	registry         *iterator.Registry
	authenticator    *security.Authenticator
	address, version string
	httpAddress      string
	log              *slog.Logger
	transfers        *transfers

	stop       context.CancelFunc
	background sync.WaitGroup
}

// New returns a manager, which goes on with any offlineTable that was put off.
func New(o Options) *Manager {
	life, stop := context.WithCancel(context.Background())
	m := &Manager{
		catalog:       o.Catalog,
		host:          o.Host,
		cluster:       o.Cluster,
		registry:      o.Registry,
		authenticator: security.NewAuthenticator(o.SharedSecret, o.Host.Limits().SharedSecretUser),
		address:       o.Address,
		httpAddress:   o.HTTPAddress,
		version:       o.Version,
		log:           o.Logger,
		transfers:     newTransfers(),
		stop:          stop,
	}
	m.background.Go(func() { m.watchGoingOffline(life) })
	return m
}

// Close ends the manager's background work.
func (m *Manager) Close() {
	m.stop()
	m.background.Wait()
}

// Address returns this server's Thrift address.
func (m *Manager) Address() string { return m.address }

// OperationWait returns how long a call with no deadline of its own waits for a repair.
func (m *Manager) OperationWait() time.Duration { return m.host.Limits().OperationWait }

// sync lets hosting catch up with a change that has succeeded whether or not
// the tables' tablets load. Each table may wait for a server that cannot be reached,
// so after the longest wait allowed the rest are left to catch up by themselves.
func (m *Manager) sync(ctx context.Context, tables ...*catalog.Table) {
	deadline := time.Now().Add(m.OperationWait())
	for _, t := range tables {
		_ = m.host.Sync(ctx, t.ID) // a failure to load shows in the tablet's state
		if time.Now().After(deadline) {
			return
		}
	}
}
