package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/syndtr/goleveldb/leveldb"
	leveldberrors "github.com/syndtr/goleveldb/leveldb/errors"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/storage"

	"tabletd/internal/catalog"
	"tabletd/volume"
)

type openMode int

const (
	mustExist openMode = iota
	createIfMissing
	readOnly
)

// location is where a store's files are, and how they are written.
type location struct {
	fs               volume.FS
	dir              string
	writeBufferBytes int // a journal is turned into a table at this size
}

// contents is all that a database holds.
type contents struct {
	summary
	items map[string]item
}

// database is one opening of goleveldb, good until its first error.
type database struct {
	guard    *guard
	db       *leveldb.DB
	mark     *guardedFile
	markSlot int64 // the next to overwrite
}

// open recovers the database and makes what it returns durable. In readOnly
// mode it returns only the contents.
func (l location) open(ctx context.Context, mode openMode) (*database, contents, error) {
	d := &database{guard: newGuard(ctx, l.fs, l.dir)}
	var found contents
	err := catchPanic(func() (err error) {
		found, err = d.recover(l.options(), mode)
		return err
	})
	// goleveldb swallows some I/O errors, and reports others as corruption.
	err = cmp.Or(d.guard.err(), err)
	if leveldberrors.IsCorrupted(err) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err != nil {
		d.close()
		return nil, contents{}, fmt.Errorf("open the catalog in %s: %w", l.dir, err)
	}
	if mode == readOnly {
		d.close()
		return nil, found, nil
	}
	return d, found, nil
}

func (l location) options() opt.Options {
	return opt.Options{
		WriteBuffer:            l.writeBufferBytes,
		CompactionTableSize:    4 * l.writeBufferBytes,
		ErrorIfMissing:         true,
		DisableBlockCache:      true,
		DisableSeeksCompaction: true,
		// Every batch goes through the journal.
		DisableLargeBatchTransaction: true,
		// A manifest that rolls over loses the sequence number of the flush that
		// caused it. Each opening starts a new one, and a flush adds little.
		MaxManifestFileSize: math.MaxInt64,
	}
}

func (d *database) recover(options opt.Options, mode openMode) (contents, error) {
	disk := diskStorage{guard: d.guard}
	acknowledged, err := readMark(d.guard)
	switch {
	case errors.Is(err, ErrMissing) && mode == createIfMissing:
		disk.fresh, options.ErrorIfMissing = true, false
		err = startAfresh(disk)
	case err == nil:
		var found contents
		if found, err = dryRun(disk, options, acknowledged); mode == readOnly {
			return found, err
		}
	}
	if err != nil {
		return contents{}, err
	}

	// Opening copies the journals into a new table and retires them, which
	// fixes for good what they were read to hold. That may differ from the dry
	// run: pages whose sync failed can leave the cache at any time.
	if d.db, err = leveldb.Open(disk, &options); err != nil {
		return contents{}, err
	}
	found, err := load(d.db, acknowledged)
	if err != nil {
		return contents{}, err
	}
	if err := d.guard.replace(markFile, encodeMarkFile(found.revision)); err != nil {
		return contents{}, err
	}
	d.mark, err = d.guard.open(markFile, os.O_WRONLY)
	return found, err
}

// readMark returns the highest revision that may have been acknowledged.
// Writing the mark is the last step of a Create, and no record comes before it.
func readMark(g *guard) (catalog.Version, error) {
	entries, err := g.list()
	if err != nil {
		return 0, err
	}
	for _, e := range entries {
		fd, _ := parseName(e.Name)
		if e.Name == markFile || fd.Type == storage.TypeTable || (fd.Type == storage.TypeJournal && e.Size > 0) {
			file, err := g.readStart(markFile, markSlotStride+markBytes)
			if err != nil {
				return 0, err
			}
			return decodeMarkFile(file)
		}
	}
	return 0, ErrMissing
}

// startAfresh clears away what an unfinished Create left.
func startAfresh(disk diskStorage) error {
	g := disk.guard
	if err := g.do(func() error { return g.fs.MkdirAll(g.dir) }); err != nil {
		return err
	}
	leftovers, err := disk.List(storage.TypeAll)
	for _, fd := range leftovers {
		err = cmp.Or(err, disk.Remove(fd))
	}
	return err
}

func dryRun(disk diskStorage, options opt.Options, acknowledged catalog.Version) (contents, error) {
	options.CompactionL0Trigger = math.MaxInt32
	db, err := leveldb.Open(dryStorage{disk, storage.NewMemStorage()}, &options)
	if err != nil {
		return contents{}, err
	}
	defer func() { _ = db.Close() }() // it wrote only to memory
	return load(db, acknowledged)
}

// load reads and checks every record.
func load(db *leveldb.DB, acknowledged catalog.Version) (contents, error) {
	found := contents{items: map[string]item{}}
	stored, err := db.Get([]byte(summaryKey), nil)
	if err == nil {
		found.summary, err = decodeSummary(stored)
	}
	if err != nil && !errors.Is(err, leveldb.ErrNotFound) {
		return contents{}, err
	}

	var checksum uint64
	records := db.NewIterator(nil, nil)
	defer records.Release()
	for records.Next() {
		if key, ok := strings.CutPrefix(string(records.Key()), itemPrefix); ok {
			it, err := decodeItem(records.Value())
			if err != nil {
				return contents{}, err
			}
			found.items[key] = it
			checksum += it.checksum(key)
		}
	}
	switch {
	case records.Error() != nil:
		return contents{}, records.Error()
	case found.revision < acknowledged:
		return contents{}, fmt.Errorf("%w: revision %d was acknowledged, but its journal and manifest lead only to %d",
			ErrDamaged, acknowledged, found.revision)
	case checksum != found.checksum:
		return contents{}, fmt.Errorf("%w: its records do not match the checksum of revision %d", ErrDamaged, found.revision)
	}
	return found, nil
}

// write stores the changed items and the summary as one batch. After an error
// the batch may or may not be stored, and d must be closed.
func (d *database) write(changed map[string]item, after summary) error {
	var batch leveldb.Batch
	for key, it := range changed {
		if it.version == 0 {
			batch.Delete([]byte(itemPrefix + key))
		} else {
			batch.Put([]byte(itemPrefix+key), it.encode())
		}
	}
	batch.Put([]byte(summaryKey), after.encode())
	if err := d.db.Write(&batch, &opt.WriteOptions{Sync: true}); err != nil {
		return cmp.Or(d.guard.err(), err)
	}
	if err := d.mark.writeAt(encodeMark(after.revision), d.markSlot*markSlotStride); err != nil {
		return err
	}
	d.markSlot = 1 - d.markSlot
	return d.mark.sync()
}

// close returns once no I/O of d's is under way. It has no error to report:
// every acknowledged write is already durable.
func (d *database) close() {
	if d.db != nil {
		_ = d.db.Close()
	}
	d.guard.close()
}
