package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"tabletd/bench/internal/peer"
	"tabletd/bench/internal/results"
)

func describeMachine(dir string) (h results.Hardware, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return h, fmt.Errorf("the benchmark reads CPU time and memory from Linux's /proc: %w", err)
	}
	var name unix.Utsname
	memory, memoryErr := proc.Meminfo()
	load, loadErr := proc.LoadAvg()
	cpus, cpuErr := os.ReadFile("/proc/cpuinfo")
	if err := errors.Join(memoryErr, loadErr, cpuErr, unix.Uname(&name)); err != nil {
		return h, err
	}
	h = results.Hardware{
		CPU: runtime.GOARCH, Cores: runtime.GOMAXPROCS(0), MemoryGiB: float64(*memory.MemTotal) / (1 << 20),
		System: "Linux " + unix.ByteSliceToString(name.Release[:]), Go: runtime.Version(), Load: load.Load1,
	}
	for line := range strings.Lines(string(cpus)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			h.CPU = strings.TrimSpace(value)
		}
	}
	if h.FileSystem, err = fileSystem(dir); err != nil {
		return h, err
	}
	if h.FileSystem == "tmpfs" || h.FileSystem == "ramfs" {
		return h, fmt.Errorf("%s is in memory (%s), where a sync costs nothing: give -dir on a disk", dir, h.FileSystem)
	}
	h.SyncMicros, err = timeSync(dir)
	return h, err
}

func fileSystem(dir string) (kind string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	mounts, err := procfs.GetMounts()
	deepest := 0
	for _, m := range mounts {
		if under := strings.TrimSuffix(m.MountPoint, "/") + "/"; strings.HasPrefix(dir, under) && len(under) >= deepest {
			kind, deepest = m.FSType, len(under)
		}
	}
	return kind, err
}

func timeSync(dir string) (micros float64, err error) {
	file, err := os.Create(filepath.Join(dir, "sync"))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	block, times := make([]byte, 4<<10), make([]float64, 101)
	for i := range times {
		start := time.Now()
		if _, err := file.Write(block); err != nil {
			return 0, err
		}
		if err := file.Sync(); err != nil {
			return 0, err
		}
		times[i] = float64(time.Since(start).Microseconds())
	}
	return results.Median(times), nil
}

// usage is what some processes have used since they started, added up.
type usage struct{ cpuSeconds, peakMiB float64 }

// usageOf does not use getrusage, whose peak counts the parent's memory too.
func usageOf(pids ...int) (u usage, err error) {
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		if err != nil {
			return u, err
		}
		stat, statErr := p.Stat()
		status, statusErr := p.NewStatus()
		if err := errors.Join(statErr, statusErr); err != nil {
			return u, err
		}
		u.cpuSeconds += stat.CPUTime()
		u.peakMiB += float64(status.VmHWM) / peer.MiB
	}
	return u, nil
}

// diskMiB counts allocated blocks, so space that is set aside counts and holes do not.
func diskMiB(dir string) (float64, error) {
	var blocks int64
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			blocks += info.Sys().(*syscall.Stat_t).Blocks
		} else if path != dir && errors.Is(err, fs.ErrNotExist) {
			return nil // a compaction has just removed it
		}
		return err
	})
	return float64(blocks) * 512 / peer.MiB, err
}
