package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"tabletd/internal/cli"
	"tabletd/internal/config"
	"tabletd/internal/datadir"
	"tabletd/server"
)

const defaultAddress = "127.0.0.1:42424"

type serveCommand struct {
	DataDir       string         `default:"${data_dir}" help:"Holds the catalog and, unless properties name other volumes, the log and the files."`
	Listen        string         `default:"${address}" help:"The Thrift address. Port 0 takes a free port."`
	HTTPListen    string         `name:"http-listen" default:"127.0.0.1:9995" help:"The address of metrics, health and the status page."`
	Config        *string        `placeholder:"FILE" help:"A Java properties file of site properties."`
	Set           []cli.Property `placeholder:"KEY=VALUE" sep:"none" help:"A site property, which overrides --config. May be repeated."`
	ShutdownGrace cli.Duration   `default:"30s" help:"How long a shutdown retries tablets whose minor compactions fail."`
	Etcd          []string       `placeholder:"HOST:PORT" help:"The members of an etcd, which makes this server one of a cluster."`
	Instance      string         `placeholder:"NAME" help:"The name of that cluster in etcd."`
	Advertise     string         `placeholder:"HOST:PORT" help:"Where the cluster's other servers reach this one. The default is --listen."`
}

// Validate makes flags that do not go together a matter of usage.
func (c *serveCommand) Validate() error {
	if (len(c.Etcd) > 0) != (c.Instance != "") || c.Advertise != "" && c.Instance == "" {
		return errors.New("--etcd and --instance go together, and --advertise needs both")
	}
	return nil
}

func (*serveCommand) Help() string {
	return "Once ready, it prints its addresses as one line of JSON. SIGINT or SIGTERM shuts it down; a second one ends it at once.\n\n" +
		"TABLETD_ROOT_PASSWORD sets root's password at the first start; without it, one is generated into the data directory. " +
		"TABLETD_SHARED_SECRET is accepted from clients in place of a login. " +
		"OTEL_EXPORTER_OTLP_ENDPOINT turns on traces."
}

func (c *serveCommand) Run(ctx context.Context, out io.Writer) error {
	properties, err := c.properties()
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	ctx = untilSignal(ctx, logger)
	passwordFile := filepath.Join(c.DataDir, datadir.RootPasswordFile)
	if _, err := os.Stat(passwordFile); err == nil { // a first start names it as it writes it
		logger.Info("the password generated for root is kept in a file", "file", passwordFile)
	}
	traces, stopTraces := exportTraces(ctx, logger)
	defer stopTraces()
	s, err := server.Start(ctx, server.Options{
		DataDir: c.DataDir, Listen: c.Listen, HTTPListen: c.HTTPListen, Properties: properties, Logger: logger, TracerProvider: traces,
		RootPassword: os.Getenv("TABLETD_ROOT_PASSWORD"), SharedSecret: os.Getenv("TABLETD_SHARED_SECRET"),
		Etcd: c.Etcd, Instance: c.Instance, Advertise: c.Advertise,
	})
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return cli.Advise(err, "Stop the program that has the port, or choose another with --listen or --http-listen.")
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("stopped by a signal while starting: %w", err)
	case err != nil:
		return err
	}
	logger.Info("ready", "thrift", s.Address(), "http", s.HTTPAddress())
	if err := json.NewEncoder(out).Encode(addresses{s.Address(), s.HTTPAddress()}); err != nil {
		logger.Warn("could not print the addresses", "error", err)
	}
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		logger.Warn("could not tell systemd that the server is ready", "error", err)
	}

	<-ctx.Done()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Duration(c.ShutdownGrace))
	defer cancel()
	if err := s.Shutdown(grace); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

// addresses is the line that says a server is ready.
type addresses struct {
	Thrift string `json:"thrift"`
	HTTP   string `json:"http"`
}

func (c *serveCommand) properties() (map[string]string, error) {
	if c.Config == nil {
		return cli.PropertyMap(c.Set), nil
	}
	properties, err := config.LoadFile(*c.Config)
	if err != nil {
		return nil, err
	}
	maps.Copy(properties, cli.PropertyMap(c.Set))
	return properties, nil
}

// untilSignal returns a context that the first SIGINT or SIGTERM ends. The
// second ends the process.
func untilSignal(ctx context.Context, logger *slog.Logger) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		logger.Info("shutting down; a second signal exits at once", "signal", <-signals)
		cancel()
		logger.Error("exiting at once; the next start recovers from the log", "signal", <-signals)
		os.Exit(cli.ExitFailed)
	}()
	return ctx
}
