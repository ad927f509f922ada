package config

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Server is the settings of one server. docs/properties.md says which of them
// may change while it runs.
type Server struct {
	MemoryBytes     int64
	LogSegmentBytes int64
	// LogVolume and Volumes are empty when the data directory is meant.
	LogVolume string
	Volumes   []string
	// ImportDirs are clean absolute paths.
	ImportDirs []string

	HoldTimeout      time.Duration
	StallTimeout     time.Duration
	ScanStallTimeout time.Duration
	OperationWait    time.Duration

	MincWorkers int
	MajcWorkers int
	// BlockCacheBytes may be zero.
	BlockCacheBytes int64
	MaxOpenFiles    int

	MaxFrameBytes    int
	MaxConnections   int
	MaxScanners      int
	MaxWriters       int
	SessionIdle      time.Duration
	MaxScanRanges    int
	SharedSecretUser string

	// TLSCertFile and TLSKeyFile are both set or both empty, and
	// TLSClientCAFile is set only with them.
	TLSCertFile, TLSKeyFile, TLSClientCAFile string
	// TLSServerCAFile verifies the other servers of a cluster. It too is set
	// only with a certificate.
	TLSServerCAFile string

	Lease time.Duration
	// BalanceEvery is zero for no balancing.
	BalanceEvery time.Duration
	StandbyDown  time.Duration
	Copy         Copy
	Etcd         Etcd
	S3           S3
	Wasm         Wasm
}

// Copy is the limits of tablet copies.
type Copy struct {
	// BytesPerSecond is zero for no limit.
	BytesPerSecond, LogBytes int64
	Idle, Keep               time.Duration
}

// Etcd is how to reach a cluster's etcd. CertFile and KeyFile are both set or
// both empty, and so are User and Password.
type Etcd struct {
	CAFile, CertFile, KeyFile string
	User, Password            string
	Compact                   bool
}

// S3 is how to reach the store of s3:// volumes. The keys are both set or both empty.
type S3 struct {
	Endpoint, Region     string
	AccessKey, SecretKey string
	CAFile               string
}

// ParseServer reads a server's settings from the site and system layers. A
// missing key has its default. The error joins a [*ValueError] for each bad
// value, whose field then holds the default.
func ParseServer(merged map[string]string) (Server, error) {
	r := reader{properties: merged}
	s := Server{
		MemoryBytes:      r.get(keyMemory).number,
		LogSegmentBytes:  r.get(keyLogSegment).number,
		LogVolume:        r.get(keyLogVolume).text,
		Volumes:          r.volumes(),
		ImportDirs:       r.importDirs(),
		HoldTimeout:      time.Duration(r.get(keyHoldTimeout).number),
		StallTimeout:     time.Duration(r.get(keyStallTimeout).number),
		ScanStallTimeout: time.Duration(r.get(keyScanStallTimeout).number),
		OperationWait:    time.Duration(r.get(keyOperationWait).number),
		MincWorkers:      int(r.get(keyMincWorkers).number),
		MajcWorkers:      int(r.get(keyMajcWorkers).number),
		BlockCacheBytes:  r.get(keyBlockCache).number,
		MaxOpenFiles:     int(r.get(keyMaxOpenFiles).number),
		MaxFrameBytes:    int(r.get(keyMaxFrame).number),
		MaxConnections:   int(r.get(keyMaxConnections).number),
		MaxScanners:      int(r.get(keyMaxScanners).number),
		MaxWriters:       int(r.get(keyMaxWriters).number),
		SessionIdle:      time.Duration(r.get(keySessionIdle).number),
		MaxScanRanges:    int(r.get(keyMaxScanRanges).number),
		SharedSecretUser: r.get(keySecretUser).text,
		TLSCertFile:      r.get(keyTLSCert).text,
		TLSKeyFile:       r.get(keyTLSKey).text,
		TLSClientCAFile:  r.get(keyTLSClientCA).text,
		TLSServerCAFile:  r.get(keyTLSServerCA).text,
		Lease:            time.Duration(r.get(keyLease).number),
		BalanceEvery:     time.Duration(r.get(keyBalanceEvery).number),
		StandbyDown:      time.Duration(r.get(keyStandbyDown).number),
		Copy: Copy{
			BytesPerSecond: r.get(keyCopyRate).number, LogBytes: r.get(keyCopyLog).number,
			Idle: time.Duration(r.get(keyCopyIdle).number), Keep: time.Duration(r.get(keyCopyKeep).number),
		},
		Etcd: Etcd{CAFile: r.get(keyEtcdCA).text, Compact: r.get(keyEtcdCompact).truth},
		S3:   S3{Endpoint: r.get(keyS3Endpoint).text, Region: r.get(keyS3Region).text, CAFile: r.get(keyS3CA).text},
	}
	s.Wasm = r.wasm()
	s.Etcd.CertFile, s.Etcd.KeyFile = r.pair(keyEtcdCert, keyEtcdKey)
	s.Etcd.User, s.Etcd.Password = r.pair(keyEtcdUser, keyEtcdPassword)
	s.S3.AccessKey, s.S3.SecretKey = r.pair(keyS3AccessKey, keyS3SecretKey)
	r.checkTLS(&s)
	return s, errors.Join(r.errs...)
}

// pair reads two keys, neither of which is of use without the other.
func (r *reader) pair(firstKey, secondKey string) (first, second string) {
	first, second = r.get(firstKey).text, r.get(secondKey).text
	switch {
	case first != "" && second == "":
		r.refuse(firstKey, "set "+secondKey+" too")
	case first == "" && second != "":
		r.refuse(secondKey, "set "+firstKey+" too")
	default:
		return first, second
	}
	return "", ""
}

func (r *reader) volumes() []string {
	var volumes []string
	for volume := range strings.SplitSeq(r.get(keyVolumes).text, ",") {
		volume = strings.TrimSpace(volume)
		if slices.Contains(volumes, volume) {
			r.refuse(keyVolumes, "want each volume once")
			return nil
		}
		if volume != "" {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

func (r *reader) importDirs() (dirs []string) {
	for dir := range strings.SplitSeq(r.get(keyImportDirs).text, ",") {
		if dir = strings.TrimPrefix(strings.TrimSpace(dir), "file:"); filepath.IsAbs(dir) && (!strings.HasPrefix(dir, "//") || strings.HasPrefix(dir, "///")) {
			dirs = append(dirs, filepath.Clean(dir))
		} else if dir != "" {
			r.refuse(keyImportDirs, "want absolute paths on this machine, such as /srv/import")
			return nil
		}
	}
	return dirs
}

// checkTLS refuses settings that ask for more protection than s would give.
func (r *reader) checkTLS(s *Server) {
	const pair = keyTLSCert + " and " + keyTLSKey
	switch {
	case s.TLSCertFile != "" && s.TLSKeyFile == "":
		r.refuse(keyTLSCert, "set "+keyTLSKey+" too")
	case s.TLSCertFile == "" && s.TLSKeyFile != "":
		r.refuse(keyTLSKey, "set "+keyTLSCert+" too")
	case s.TLSCertFile == "" && s.TLSClientCAFile != "":
		r.refuse(keyTLSClientCA, "set "+pair+" too")
	case s.TLSCertFile == "" && s.TLSServerCAFile != "":
		r.refuse(keyTLSServerCA, "set "+pair+" too")
	}
	if r.get(keySSL).truth && s.TLSCertFile == "" {
		r.refuse(keySSL, "Java key stores are not read; set "+pair+", or remove this to serve without encryption")
	}
	if r.get(keySASL).truth && s.TLSCertFile == "" {
		r.refuse(keySASL, "Kerberos is not supported; set "+pair+", or remove this to serve without encryption")
	}
	if r.get(keySSLClientAuth).truth && s.TLSClientCAFile == "" {
		r.refuse(keySSLClientAuth, "set "+keyTLSClientCA+", or remove this to admit clients without a certificate")
	}
}
