package offline

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/internal/faultfs"
	"tabletd/internal/s3"
	"tabletd/internal/volumetest"
	"tabletd/thrift/proxy"
)

func TestAClustersDirectoryIsRefused(t *testing.T) {
	d := killed(t)
	m, err := datadir.OpenMigrating(t.Context(), d.Mem, dataDir, config.Server{})
	must(t, err)
	must(t, errors.Join(m.Retire(), m.Finish(), m.Close()))
	report, checkErr := Check(t.Context(), d.options())
	salvageErr := Salvage(t.Context(), SalvageOptions{Options: d.options()}, func(*Plan) error { return nil })
	if report != nil || !errors.Is(checkErr, datadir.ErrClustered) || !errors.Is(salvageErr, datadir.ErrClustered) {
		t.Errorf("got %+v, %v and %v; want two refusals", report, checkErr, salvageErr)
	}
}

func TestAnObjectStoreIsCheckedAndNeverChanged(t *testing.T) {
	const uri = "s3://bucket/p"
	store := volumetest.NewStore(t)
	site := store.Properties()
	site["instance.volumes"], site["tserver.wal.volume"] = uri, uri
	r := (&disk{faultfs.NewMem(), site, map[string][]string{}}).start(t)
	for _, table := range []string{"plain", "stuck"} {
		must(t, r.Proxy.CreateTable(t.Context(), r.Credential, table, false, proxy.TimeType_LOGICAL))
		r.write(table, 2)
		r.flush(table)
		r.write(table, 2)
	}
	store.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.WriteHeader(http.StatusForbidden) // what the server does after its death must not land
	})
	d := r.disk.on(r.disk.Clone())
	r.stop()
	store.Intercept(nil)
	client, err := s3.Open(store.Settings)
	must(t, err)
	defer client.Close()
	v, err := client.Volume(uri)
	must(t, err)
	wantProblems := func(kinds ...Kind) *Report {
		t.Helper()
		r, err := Check(t.Context(), d.options())
		must(t, err)
		if !slices.EqualFunc(r.Problems, kinds, func(p Problem, k Kind) bool { return p.Kind == k && strings.HasPrefix(p.Path, uri+"/") }) {
			t.Fatalf("got %+v, want %v", r.Problems, kinds)
		}
		return r
	}
	if r := wantProblems(); r.Logs != 1 || r.Files != 2 {
		t.Fatalf("checked %d logs and %d files", r.Logs, r.Files)
	}

	files, err := v.List(t.Context(), "files")
	must(t, err)
	logs, err := v.List(t.Context(), "wal")
	must(t, err)
	file, log := files[0], datadir.LogOf(logs[0].Name)
	objects, err := v.List(t.Context(), "wal/"+string(log))
	must(t, err)
	for _, o := range []string{file.Name, objects[len(objects)-2].Name} {
		must(t, errors.Join(v.Remove(t.Context(), o), volumetest.Put(t.Context(), v, o, make([]byte, file.Size))))
	}
	wantProblems(DamagedFile, DamagedObjectLog)
	salvage := func(files, logs []string) error {
		return Salvage(t.Context(), SalvageOptions{Options: d.options(), DropFiles: files, DropLogs: logs}, func(*Plan) error { return nil })
	}
	wantError(t, salvage([]string{file.Name}, nil), "move it out")
	wantError(t, salvage(nil, []string{string(log)}), "move them out")
	for _, o := range append(objects, file) {
		must(t, v.Remove(t.Context(), o.Name))
	}
	wantProblems(MissingFile, DamagedObjectLog)
	must(t, salvage([]string{file.Name}, []string{string(log)}))
	wantProblems()
	if broken := d.start(t).inError(); len(broken) > 0 {
		t.Errorf("%v cannot load", broken)
	}
}
