package itest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/syndtr/goleveldb/leveldb"

	"tabletd/cell"
	"tabletd/internal/backup"
	"tabletd/internal/offline"
	"tabletd/internal/wal"
	"tabletd/server"
	"tabletd/volume"
)

// fixtureRun is the run that wrote fixtureV1.
const fixtureRun = "000001-13589816"

// These give the bytes of a format version 2, with checksums to match, as docs/formats says.

func crc32c(parts ...[]byte) uint32 {
	return crc32.Checksum(bytes.Join(parts, nil), crc32.MakeTable(crc32.Castagnoli))
}

func newerSortedFile(file []byte) []byte {
	footer := file[len(file)-28:]
	binary.LittleEndian.PutUint32(footer[12:], 2)
	binary.LittleEndian.PutUint32(footer[16:], crc32c(footer[:16]))
	return file
}

func newerLogBlock(block []byte) []byte {
	binary.LittleEndian.PutUint32(block[8:], 2)
	binary.LittleEndian.PutUint32(block[44:], crc32c([]byte(fixtureRun), block[:44]))
	return block
}

func newerHighWater(slot []byte) []byte {
	binary.BigEndian.PutUint32(slot[4:], 2)
	binary.BigEndian.PutUint32(slot[16:], crc32c(slot[:16]))
	return slot
}

func newerJSON(text []byte) []byte {
	return []byte(strings.NewReplacer(`"format":1`, `"format":2`, `"format": 1`, `"format": 2`).Replace(string(text)))
}

func raiseFile(name string, raise func([]byte) []byte) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, raise(result(os.ReadFile(path)).of(t)), 0o600))
	}
}

func raiseStoreSummary(t *testing.T, dir string) {
	db := result(leveldb.OpenFile(filepath.Join(dir, "catalog"), nil)).of(t)
	summary := result(db.Get([]byte("s"), nil)).of(t)
	binary.BigEndian.PutUint32(summary, 2)
	must(t, db.Put([]byte("s"), summary, nil))
	must(t, db.Close())
}

func raiseLogPayload(t *testing.T, dir string) {
	dir = filepath.Join(dir, "wal", fixtureRun)
	must(t, wal.InDir(volume.Local(), dir, fixtureRun, false).Remove(t.Context()))
	log := result(wal.InDir(volume.Local(), dir, fixtureRun, false).Create(t.Context(), wal.Options{})).of(t)
	must(t, errorOf(log.Append(t.Context(), cell.DurabilitySync, []byte{2}, []byte("unheard of"))))
	must(t, log.Close(t.Context()))
}

func wantBothVersions(t *testing.T, err error) {
	t.Helper()
	wantError(t, err, "format version 2")
	if text := err.Error(); !strings.Contains(text, "version 1") && !strings.Contains(text, "up to 1") {
		t.Fatalf("the error lacks the version that is read: %v", err)
	}
}

func TestEveryNewerFormatInADataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	for name, raise := range map[string]func(*testing.T, string){
		"marker":      raiseFile("tabletd-volume.json", newerJSON),
		"records":     raiseCatalogFormat,
		"summary":     raiseStoreSummary,
		"high_water":  raiseFile("catalog/HIGHWATER", newerHighWater),
		"file":        raiseFile("files/4_"+fixtureRun+"_4.tsf", newerSortedFile),
		"spill":       raiseFile("spills/2_"+fixtureRun+"_1.tsf", newerSortedFile),
		"log_range":   raiseFile("wal/"+fixtureRun+"/range", newerLogBlock),
		"log_segment": raiseFile("wal/"+fixtureRun+"/000000000005.seg", newerLogBlock),
		"log_payload": raiseLogPayload,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := copyOfFixtureV1(t)
			raise(t, dir)
			defer keepUnchanged(t, dir)()
			wantBothVersions(t, errorOf(tryStart(t, server.Options{DataDir: dir})))
			reset := exec.CommandContext(t.Context(), result(buildProgram()).of(t), "reset-password", "--data-dir", dir)
			reset.Env = []string{"TABLETD_PASSWORD=another"}
			printed, err := reset.CombinedOutput()
			wantError(t, err, "exit status 1")
			wantBothVersions(t, errors.New(string(printed)))
			checked := result(offline.Check(t.Context(), offline.Options{FS: volume.Local(), DataDir: dir})).of(t)
			wantBothVersions(t, fmt.Errorf("%v", checked.Problems))
		})
	}
}

// raisePiece replaces a piece of a backup, and mends the manifest to match.
func raisePiece(name string, raise func([]byte) []byte) func(*testing.T, string) {
	return func(t *testing.T, dir string) {
		raiseFile("tabletd-backup.json", func(text []byte) []byte {
			var envelope struct{ Backup map[string]any }
			must(t, json.Unmarshal(text, &envelope))
			for _, listed := range envelope.Backup["pieces"].([]any) {
				if p := listed.(map[string]any); p["name"] == name {
					raised := raise(result(os.ReadFile(filepath.Join(dir, "pieces", p["sha256"].(string)))).of(t))
					p["sha256"] = fmt.Sprintf("%x", sha256.Sum256(raised))
					must(t, os.WriteFile(filepath.Join(dir, "pieces", p["sha256"].(string)), raised, 0o600))
				}
			}
			body := result(json.Marshal(envelope.Backup)).of(t)
			return fmt.Appendf(nil, `{"format":1,"sha256":"%x","backup":%s}`, sha256.Sum256(body), body)
		})(t, dir)
	}
}

func TestEveryNewerFormatInABackupIsRefused(t *testing.T) {
	t.Parallel()
	for name, raise := range map[string]func(*testing.T, string){
		"manifest": raiseFile("tabletd-backup.json", newerJSON),
		"catalog":  raisePiece("catalog", newerJSON),
		"file":     raisePiece("files/4_"+fixtureRun+"_4.tsf", newerSortedFile),
		"log":      raisePiece("wal/"+fixtureRun+"/range", newerLogBlock),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := backup.Options{FS: volume.Local(), Dir: copyOfBackupV1(t), AllowDamage: true}
			raise(t, o.Dir)
			defer keepUnchanged(t, filepath.Dir(o.Dir))()
			wantBothVersions(t, errorOf(backup.Verify(t.Context(), o)))
			wantBothVersions(t, errorOf(backup.Restore(t.Context(), o, o.Dir+"-restored")))
			if name == "manifest" {
				n := startOnMem(t)
				wantBothVersions(t, errorOf(backup.Take(n.ctx, backup.TakeOptions{Options: o, Server: n.Admin, Credential: n.Credential, Replace: true})))
			}
		})
	}
}
