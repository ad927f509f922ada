package stress

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"tabletd/internal/services"
	"tabletd/internal/stress/rig"
	"tabletd/thrift"
)

const (
	// stepTimeout bounds every wait of a soak but that for a whole table or directory.
	stepTimeout = rig.Patience
	// Reading everything gets stepTimeout, and a second for each of this many cells.
	slowestCellsPerSecond = 20_000
	progressEvery         = 10 * time.Second

	// Two tables take writes at a time, so that one can be broken beside the other.
	laneCount      = 2
	writersPerLane = 2
	maxSoakBatch   = 1000
	// A table is retired at this size. That keeps the cost of a cell, and of a
	// start, the same throughout a long run.
	maxTableCells   = 2_500_000
	tabletsPerTable = 12
	storedCellBytes = 30
	// The directory is checked after some kills while it holds fewer cells than this.
	cheapCheckCells = 5_000_000
)

// SoakOptions configures [Soak].
type SoakOptions struct {
	// Program is a tabletd executable, and Env its environment.
	Program string
	Env     []string
	// Dir is an empty directory. It gets data/ and server.log.
	Dir string
	// The soak goes on until it has reached both Kills and Cells.
	Kills int
	Cells uint64
	// Seed fixes the cells and the plan. Timing differs from run to run.
	Seed     uint64
	Progress io.Writer
}

// Summary says what a soak did. Splits, Mincs, Majcs and Spills are those seen
// before each kill, so there were at least that many.
type Summary struct {
	// Seed is a string in JSON, whose readers would round a number of 64 bits.
	Seed uint64 `json:"seed,string"`
	// Kills includes those during start-up and shutdown.
	Kills           int `json:"kills"`
	KillsAtStart    int `json:"killsAtStart"`
	KillsAtShutdown int `json:"killsAtShutdown"`
	Terminations    int `json:"terminations"`
	// Cells were acknowledged. Of those in UnknownBatches, Landed are in the tables.
	Cells          uint64        `json:"cells"`
	Landed         uint64        `json:"landed"`
	UnknownBatches int64         `json:"unknownBatches"`
	Tables         int           `json:"tables"`
	Verifications  int           `json:"verifications"`
	Checks         int           `json:"checks"`
	Faults         int           `json:"faults"`
	Splits         int           `json:"splits"`
	Mincs          int           `json:"mincs"`
	Majcs          int           `json:"majcs"`
	Spills         int           `json:"spills"`
	Flushes        int64         `json:"flushes"`
	Merges         int64         `json:"merges"`
	Unloads        int64         `json:"unloads"`
	Reads          int64         `json:"reads"`
	Refusals       int64         `json:"refusals"`
	Took           time.Duration `json:"-"`
}

func (s Summary) String() string {
	return fmt.Sprintf(`seed             %d
kills            %d (%d during start-up, %d during shutdown), and %d SIGTERMs
cells            %d acknowledged, in %d tables
unknown batches  %d, which left %d cells
broken settings  %d, which refused %d calls
calls            %d flushes, %d merges, %d unloads, %d reads
seen             %d splits, %d spills, %d minor and %d major compactions
verified         %d whole tables, and the directory %d times
time             %v`,
		s.Seed, s.Kills, s.KillsAtStart, s.KillsAtShutdown, s.Terminations, s.Cells, s.Tables, s.UnknownBatches, s.Landed,
		s.Faults, s.Refusals, s.Flushes, s.Merges, s.Unloads, s.Reads, s.Splits, s.Spills, s.Mincs, s.Majcs,
		s.Verifications, s.Checks, s.Took.Round(time.Second))
}

// soak is a run. Its fields belong to the goroutine of Soak, but for the atomic ones.
type soak struct {
	SoakOptions
	random *mathrand.Rand
	log    *os.File
	secret string

	tableCells, batchCells uint64
	settings               []string
	lanes                  [laneCount]*lane
	tables                 []*table
	// startTook is how long the latest start took, which aims the kills during start-up.
	startTook time.Duration

	summary                                            Summary
	cells                                              atomic.Uint64
	unknown, flushes, merges, unloads, reads, refusals atomic.Int64
}

// Soak ingests into servers that it starts, kills and misconfigures, and fails
// on any error that those do not explain, or if a cell is lost or doubled.
func Soak(ctx context.Context, o SoakOptions) (Summary, error) {
	if o.Kills < 0 || o.Cells < 1 || o.Cells > MaxCells {
		return Summary{}, fmt.Errorf("a soak takes 0 or more kills, and 1 to %d cells", uint64(MaxCells))
	}
	if err := wantEmpty(o.Dir); err != nil {
		return Summary{}, err
	}
	log, err := os.Create(filepath.Join(o.Dir, "server.log"))
	if err != nil {
		return Summary{}, err
	}
	s := &soak{SoakOptions: o, random: mathrand.New(mathrand.NewPCG(o.Seed, 0)), log: log, secret: rand.Text()}
	s.scale()
	began := time.Now()
	if err = s.run(ctx, began); err != nil {
		err = fmt.Errorf("seed %d, after %d kills: %w", o.Seed, s.summary.Kills, err)
	}
	sum := s.summary
	sum.Seed, sum.Cells, sum.UnknownBatches, sum.Tables, sum.Took = o.Seed, s.cells.Load(), s.unknown.Load(), len(s.tables), time.Since(began)
	sum.Flushes, sum.Merges, sum.Unloads = s.flushes.Load(), s.merges.Load(), s.unloads.Load()
	sum.Reads, sum.Refusals = s.reads.Load(), s.refusals.Load()
	return sum, errors.Join(err, log.Close())
}

func wantEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err == nil && len(entries) > 0 {
		return fmt.Errorf("%s is not empty: a soak needs a directory of its own", dir)
	}
	return err
}

// scale fits the server's limits to the run, so that memory fills and log
// segments turn over in most lives, and tablets split in every table.
func (s *soak) scale() {
	perKill := s.Cells / uint64(max(s.Kills, 1))
	s.tableCells = min(max(s.Cells/(2*laneCount), 10_000), maxTableCells)
	s.batchCells = min(max(perKill/50, 10), maxSoakBatch)
	memory := min(max(perKill*48, 128<<10), 16<<20)
	s.settings = []string{
		fmt.Sprint("tserver.memory.maps.max=", memory),
		fmt.Sprint("tserver.wal.max.size=", memory/8),
		fmt.Sprint("table.split.threshold=", s.tableCells*storedCellBytes/tabletsPerTable),
		"general.volume.chooser=" + choosers + "DelegatingChooser",
		"general.custom.volume.chooser.default=" + choosers + "RandomVolumeChooser",
	}
	for i := range s.lanes {
		s.lanes[i] = new(lane)
	}
}

func (s *soak) run(ctx context.Context, began time.Time) error {
	// Most lives end in a kill, so this many are never needed.
	maxLives := 2*s.Kills + 100
	reported, checkAt := began, 1
	for lives := 0; s.summary.Kills < s.Kills; lives++ {
		if lives == maxLives {
			return fmt.Errorf("%d servers were started, and too few of them killed", lives)
		}
		if err := s.live(ctx, s.plan().carryOut); err != nil {
			return err
		}
		if s.summary.Kills >= checkAt && len(s.tables) > 0 && s.cells.Load() < cheapCheckCells {
			checkAt = 2 * s.summary.Kills
			if err := s.check(ctx); err != nil {
				return err
			}
		}
		if time.Since(reported) >= progressEvery {
			reported = time.Now()
			report(s.Progress, began, fmt.Sprintf("%d kills, %d cells, %d unknown batches, %d splits, %d spills",
				s.summary.Kills, s.cells.Load(), s.unknown.Load(), s.summary.Splits, s.summary.Spills))
		}
	}
	report(s.Progress, began, "the kills are done; verifying every table")
	if err := s.live(ctx, (*life).finish); err != nil {
		return err
	}
	return s.check(ctx)
}

func report(progress io.Writer, began time.Time, news string) {
	_, _ = fmt.Fprintf(progress, "%7v  %s\n", time.Since(began).Round(time.Second), news)
}

func (s *soak) command(ctx context.Context, name string, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, s.Program, append([]string{name, "--data-dir", filepath.Join(s.Dir, "data")}, arguments...)...)
	command.Env = append(slices.Clip(s.Env), "TABLETD_SHARED_SECRET="+s.secret)
	command.SysProcAttr = services.ChildAttributes()
	return command
}

func (s *soak) serveCommand(ctx context.Context) *exec.Cmd {
	arguments := []string{"--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--shutdown-grace", "100ms"}
	for _, setting := range s.settings {
		arguments = append(arguments, "--set", setting)
	}
	command := s.command(ctx, "serve", arguments...)
	command.Stderr = s.log
	return command
}

func timeToRead(ctx context.Context, cells uint64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, stepTimeout+time.Duration(cells/slowestCellsPerSecond)*time.Second)
}

// check runs `tabletd check`, which must pass after a kill as after a clean stop.
func (s *soak) check(ctx context.Context) error {
	ctx, cancel := timeToRead(ctx, s.cells.Load())
	defer cancel()
	if out, err := s.command(ctx, "check").CombinedOutput(); err != nil {
		return fmt.Errorf("tabletd check: %w\n%s", err, strings.TrimSpace(string(out)))
	}
	s.summary.Checks++
	return nil
}

func (s *soak) verify(ctx context.Context, c *thrift.Client, t *table) (*Verdict, error) {
	cells, _ := t.Counts()
	ctx, cancel := timeToRead(ctx, cells)
	defer cancel()
	verdict, err := Verify(ctx, t.Ledger, c)
	if err != nil {
		return nil, err
	}
	if err := verdict.Err(); err != nil {
		return nil, fmt.Errorf("table %s: %w", t.table, err)
	}
	s.summary.Verifications++
	t.verifiedCells = cells
	return verdict, nil
}
